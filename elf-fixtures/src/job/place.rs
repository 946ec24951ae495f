//! Where a job runs, and the command that starts it there.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::JobBuilder;
use crate::install::Install;
use crate::{files, standins};

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Host(Install),
}

/// How to start one job.
pub(super) struct Plan {
    pub(super) command: Command,
    /// The event log, as we see it.
    pub(super) log: PathBuf,
    /// The working directory, as the job sees it.
    pub(super) cwd: PathBuf,
}

/// Where a job's files are, as it sees them.
struct Programs {
    job: PathBuf,
    launcher: PathBuf,
    torch: PathBuf,
}

impl JobBuilder {
    /// `scratch` is a directory that lasts as long as the job.
    pub(super) fn plan(&self, scratch: &Path) -> Plan {
        match &self.place {
            Place::Host(install) => self.on_host(install, scratch),
        }
    }

    fn on_host(&self, install: &Install, scratch: &Path) -> Plan {
        let programs = Programs {
            job: install.program(self.victim),
            launcher: self
                .workers
                .map(|_| standins::launcher())
                .unwrap_or_default(),
            torch: self
                .torch
                .then(|| standins::torch(install.libc()))
                .unwrap_or_default(),
        };
        let log = scratch.join("events");
        files::write(&log, "", 0o666);
        let cwd = self.cwd.clone().unwrap_or_else(|| {
            let cwd = scratch.join("cwd");
            files::make_dirs(&cwd);
            files::set_mode(&cwd, 0o777);
            cwd
        });

        let mut command = self.wrapped(self.words(programs));
        self.set_environment(&mut command, &log);
        command.current_dir(&cwd);
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        Plan { command, log, cwd }
    }

    /// The job's own command line.
    fn words(&self, programs: Programs) -> Vec<OsString> {
        let mut words = Vec::new();
        if let Some(workers) = self.workers {
            words.extend([programs.launcher.into(), workers.to_string().into()]);
        }
        words.push(programs.job.into());
        words.extend(self.options.iter().cloned());
        if self.torch {
            words.push(format!("--load={}", programs.torch.display()).into());
        }
        words
    }

    fn wrapped(&self, words: Vec<OsString>) -> Command {
        let mut words = self.wrapper.iter().chain(&words);
        let mut command = Command::new(words.next().expect("a program"));
        command.args(words);
        command
    }

    fn set_environment(&self, command: &mut Command, log: &Path) {
        command.env_clear().env("STANDIN_LOG", log);
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(&self.environment);
    }
}
