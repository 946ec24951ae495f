//! The command, run against live jobs: one module for each topic.

mod amd_commands;
mod amd_register;
mod as_found;
mod capture;
mod counters;
mod delivery;
mod docker;
mod doctor;
mod in_the_call;
mod installed;
mod launch;
mod loading;
mod manual;
mod options;
mod privileged;
mod refusals;
mod released;
mod resolve;
mod results;
mod rocr;
mod selection;
mod slurm;
mod snapshots;
mod support;
mod survival;
mod tools;
