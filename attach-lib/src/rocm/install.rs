//! Finds ROCm installs and tells their kinds apart.
