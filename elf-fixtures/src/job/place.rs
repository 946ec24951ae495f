//! The command that starts a job in its place.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::builder::{JobBuilder, Place, pair};
use crate::docker::{Container, Image};
use crate::install::{Install, amd_libraries};
use crate::root_fs::{self, RootFs};
use crate::victim::Victim;
use crate::{files, rocr, standins};

/// How to start one job.
pub(super) struct Plan {
    pub(super) command: Command,
    /// The event log, as we see it.
    pub(super) log: PathBuf,
    /// The working directory, as the job sees it.
    pub(super) cwd: PathBuf,
    pub(super) container: Option<Container>,
}

impl JobBuilder {
    /// `scratch` is a directory that lasts as long as the job.
    pub(super) fn plan(&self, scratch: &Path) -> Plan {
        assert!(
            self.victim != Victim::ExactAsHelper || self.place.options().without_helper_thread,
            "this victim takes the place of the helper thread, so it needs `rocm_7_2`"
        );
        let plan = match &self.place {
            Place::Host(install) => self.on_host(install, scratch),
            Place::Root { root, namespaces } => self.in_root(root, *namespaces, scratch),
            Place::Container(image) => self.in_container(image, scratch),
        };
        assert!(plan.container.is_some() || self.docker_args.is_empty(), "not a container");
        plan
    }

    fn on_host(&self, install: &Install, scratch: &Path) -> Plan {
        let log = create_log(scratch.join("events"));
        let cwd = self.cwd.clone().unwrap_or_else(|| {
            let cwd = scratch.join("cwd");
            files::make_dirs(&cwd);
            files::set_mode(&cwd, 0o777);
            cwd
        });
        let libc = install.options.libc;
        let words = match self.language {
            Some(language) => language.command(install),
            None => self.words(
                install.program(self.victim),
                || standins::launcher(libc),
                || standins::torch(libc),
            ),
        };

        let mut command = self.wrapped(words, &log);
        command.current_dir(&cwd);
        if install.options.real_rocr {
            command.envs(rocr::environment(&amd_libraries(), scratch));
        }
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        Plan { command, log, cwd, container: None }
    }

    fn in_root(&self, root: &RootFs, namespaces: bool, scratch: &Path) -> Plan {
        let log_inside = Path::new(root_fs::LOG).with_extension(scratch.file_name().expect("a name"));
        let log = create_log(root.outside(&log_inside));
        let cwd = self.cwd_inside();

        let mut words = vec!["unshare".into(), pair("--root", root.path()), pair("--wd", &cwd)];
        if namespaces {
            words.extend(["--mount", "--pid", "--fork", "--mount-proc"].map(OsString::from));
        }
        if let Some(uid) = self.uid {
            words.extend(["--setuid", "--setgid"].map(|flag| pair(flag, uid.to_string())));
        }
        words.extend(self.words_inside(root.add_victim(self.victim)));
        Plan { command: self.wrapped(words, &log_inside), log, cwd, container: None }
    }

    /// The log is mounted into the container, so it works under `--read-only` and outlasts the job.
    fn in_container(&self, image: &Image, scratch: &Path) -> Plan {
        let log = create_log(scratch.join("events"));
        let cwd = self.cwd_inside();

        let mut arguments = vec![
            pair("--workdir", &cwd),
            pair("--volume", format!("{}:{}", log.display(), root_fs::LOG)),
            pair("--env", pair("STANDIN_LOG", root_fs::LOG)),
        ];
        arguments.extend(self.environment.iter().map(|(name, value)| pair("--env", pair(name, value))));
        arguments.extend(self.uid.map(|uid| pair("--user", format!("{uid}:{uid}"))));
        arguments.extend(self.docker_args.iter().cloned());
        arguments.push(image.name().into());
        arguments.extend(self.wrapper.iter().cloned());
        arguments.extend(self.words_inside(RootFs::program(self.victim)));

        let container = Container::create(scratch, &arguments);
        Plan { command: container.start_command(), log, cwd, container: Some(container) }
    }

    fn cwd_inside(&self) -> PathBuf {
        self.cwd.clone().unwrap_or_else(|| root_fs::WORK.into())
    }

    fn words_inside(&self, program: PathBuf) -> Vec<OsString> {
        self.words(program, || root_fs::LAUNCHER.into(), || root_fs::TORCH.into())
    }

    /// The job's own command line.
    fn words(
        &self,
        program: PathBuf,
        launcher: impl FnOnce() -> PathBuf,
        torch: impl FnOnce() -> PathBuf,
    ) -> Vec<OsString> {
        let mut words = Vec::new();
        if let Some(workers) = self.workers {
            words.extend([launcher().into(), workers.to_string().into()]);
        }
        words.push(program.into());
        words.extend(self.options.iter().cloned());
        words.extend(self.victim.option().map(OsString::from));
        words.extend(self.torch.then(|| pair("--load", torch())));
        words
    }

    fn wrapped(&self, words: Vec<OsString>, log: &Path) -> Command {
        let mut words = self.wrapper.iter().chain(&words);
        let mut command = Command::new(words.next().expect("a program"));
        command.args(words).env_clear().env("STANDIN_LOG", log);
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(&self.environment);
        command
    }
}

fn create_log(path: PathBuf) -> PathBuf {
    files::write(&path, "", 0o666);
    path
}
