//! Arguments on their way to another machine. What is asked of each job travels apart, as `Options`.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{CaptureArgs, DoctorArgs, ListArgs, StartArgs, StopArgs};

/// A command that other machines can run for us.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Capture(Box<CaptureArgs>),
    Start(Box<StartArgs>),
    Stop(Box<StopArgs>),
    List(Box<ListArgs>),
    Doctor(Box<DoctorArgs>),
    Stacks(Box<super::StacksArgs>),
}

impl Task {
    /// Its name in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Capture(_) => "attach",
            Self::Start(_) => "start",
            Self::Stop(_) => "stop",
            Self::List(_) => "list",
            Self::Doctor(_) => "doctor",
            Self::Stacks(_) => "stacks",
        }
    }
}

/// A value as it is typed.
pub mod text {
    use std::fmt::Display;
    use std::str::FromStr;

    use super::*;

    pub fn serialize<S: Serializer>(value: &Option<impl Display>, to: S) -> Result<S::Ok, S::Error> {
        value.as_ref().map(ToString::to_string).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>, T: FromStr<Err: Display>>(
        from: D,
    ) -> Result<Option<T>, D::Error> {
        Option::<String>::deserialize(from)?
            .map(|text| text.parse().map_err(serde::de::Error::custom))
            .transpose()
    }
}

/// A path, which need not be Unicode.
pub mod path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use super::*;

    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
        path.as_deref().map(Path::as_os_str).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<OsString>::deserialize(from)?.map(Into::into))
    }
}
