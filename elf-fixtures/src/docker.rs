//! Docker images and containers that remove themselves.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use crate::files;
use crate::process::Process;
use crate::root_fs::RootFs;

/// An image under a unique name. It is removed once it, its clones and its jobs are all dropped.
#[derive(Clone, Debug)]
pub struct Image(Arc<Imported>);

#[derive(Debug)]
struct Imported {
    id: String,
    name: String,
    root: RootFs,
}

impl Image {
    /// Imports the tree as it is now. Needs `tar` and a Docker engine on this machine.
    pub fn import(root: &RootFs) -> Self {
        let scratch = files::scratch_dir();
        let name = unique_name(scratch.path());
        let archive = scratch.path().join("root.tar");
        let mut tar = Command::new("tar");
        tar.args(["--owner=0", "--group=0", "-cf"]).arg(&archive);
        files::run(tar.arg("-C").arg(root.path()).arg("."));
        // The message keeps two imports of one tree from sharing an id.
        let id = output(docker(["import", "--message", &name]).arg(&archive).arg(&name));
        Self(Arc::new(Imported { id, name, root: root.clone() }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn root(&self) -> &RootFs {
        &self.0.root
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        let _ = docker(["image", "rm", &self.id]).output();
    }
}

/// The container of a job. It is removed when the job is dropped.
#[derive(Debug)]
pub struct Container {
    id: String,
    name: String,
}

impl Container {
    /// Its full id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its unique name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs `docker VERB ID`, such as `pause`, `unpause` or `diff`, and gives the output.
    #[track_caller]
    pub fn docker(&self, verb: &str) -> String {
        output(&mut docker([verb, &self.id]))
    }

    /// Creating comes apart from starting, so that the id is known even if the start fails.
    pub(crate) fn create(scratch: &Path, arguments: &[OsString]) -> Self {
        let name = unique_name(scratch);
        let mut create = docker(["create", "--interactive", "--network=none", "--name", &name]);
        Self { id: output(create.args(arguments)), name }
    }

    pub(crate) fn start_command(&self) -> Command {
        docker(["start", "--attach", "--interactive", &self.id])
    }

    pub(crate) fn first_process(&self) -> Process {
        let pid = output(&mut docker(["inspect", "--format={{.State.Pid}}", &self.id]));
        let pid = pid.parse().ok().filter(|&pid| pid > 0);
        Process::new(pid.expect("the container is running"))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = docker(["rm", "--force", &self.id]).output();
    }
}

fn docker<const N: usize>(arguments: [&str; N]) -> Command {
    let mut command = Command::new("docker");
    command.args(arguments);
    command
}

#[track_caller]
fn output(command: &mut Command) -> String {
    files::run(command).trim().to_owned()
}

fn unique_name(scratch: &Path) -> String {
    let random = scratch.file_name().expect("a name").to_string_lossy();
    format!("rocattach-{}", random.to_lowercase())
}
