//! The process that `start` leaves behind, so that a forgotten session cannot fill a disk.
//!
//! It holds nothing that its starter had open, and nothing depends on it: whoever ends the session does the rest.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use attach_lib::{Cause, Group, Interrupt, Options, Problem};
use serde::{Deserialize, Serialize};

use crate::args::{AS_WATCHER, StartArgs};
use crate::exit::Exit;
use crate::fleet::Placement;
use crate::fleet::pods::room_limit;
use crate::interrupts::{raise_descriptor_limit, suspendable};
use crate::results::Update;
use crate::timed::Timed;

/// What it prints once it needs none of its files any more.
const BEGUN: &str = "watching\n";
/// What stands before a command that is to leave as a watcher does.
const RELAY: &str = "--";
const LONGEST_START: Duration = Duration::from_secs(60);
/// The variables that it gets.
const VARIABLES: [&str; 4] = ["LD_LIBRARY_PATH", "SUDO_UID", "SUDO_GID", "SUDO_USER"];

/// A watcher, by what it is to watch.
#[derive(Serialize, Deserialize)]
pub struct Watcher {
    /// The arguments of `start`, without those that go to the job.
    pub start: StartArgs,
    /// The processes, if they are known here.
    pub pids: Vec<i32>,
    pub pod: Option<Placement>,
}

impl Watcher {
    /// Starts one on each of so many nodes, by a step of its own: a step's processes end with it.
    pub fn start_through(&self, srun: io::Result<Command>, nodes: usize) -> Option<Problem> {
        let start = || {
            let (srun, mut command) = (srun?, Command::new(std::env::current_exe()?));
            srun.get_envs().for_each(|(name, _)| _ = command.env_remove(name));
            command
                .args([AS_WATCHER, RELAY])
                .arg(srun.get_program())
                .args(srun.get_args())
                .args(self.arguments()?);
            launch(command, nodes)
        };
        start().err().map(|error| unwatched(&format!("No step could be left for that: {error}.")))
    }

    /// The arguments that make this program a watcher.
    fn arguments(&self) -> io::Result<[OsString; 2]> {
        Ok([AS_WATCHER.into(), serde_json::to_string(self)?.into()])
    }

    /// Starts one on this machine. Gives a warning if it cannot stay.
    fn start_here(&self) -> Option<Problem> {
        let start = || {
            let words = crate::ourselves::words()?;
            let mut command = Command::new(words.first().ok_or(io::ErrorKind::NotFound)?);
            command.args(&words[1..]).args(self.arguments()?).env_clear();
            command.envs(VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
            launch(command, 1)
        };
        let why = match start() {
            Err(error) => format!("No process could be left for that: {error}."),
            Ok(()) if std::process::id() == 1 => "Its watcher ends with this container.".into(),
            Ok(()) if std::env::var_os("SLURM_STEP_ID").is_some() => {
                "Its watcher may end with this step of Slurm's.".into()
            }
            Ok(()) => return None,
        };
        Some(unwatched(&why))
    }
}

/// The warning that no watcher stays.
fn unwatched(why: &str) -> Problem {
    Problem::new(Cause::Output, "nothing may be watching the disks until `stop`")
        .detail(why)
        .fix("run `stop` soon, or capture with --duration.")
}

/// Runs a command that starts so many watchers, and waits until they have begun.
fn launch(mut command: Command, count: usize) -> io::Result<()> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let pipe = suspendable(|| command.spawn())?.stdout.ok_or(io::ErrorKind::BrokenPipe)?;
    let mut said =
        io::BufReader::new(Timed { pipe, deadline: Instant::now() + LONGEST_START }).take(1 << 20).bytes();
    for _ in 0..count {
        let mut line = Vec::new();
        while !line.ends_with(BEGUN.as_bytes()) {
            line.push(said.next().ok_or_else(|| io::Error::other("it ended at once"))??);
        }
    }
    Ok(())
}

/// Lets go of the terminal, and of every descriptor that a shell may wait for.
fn leave() -> io::Result<()> {
    // It fails for the leader of a group, which a task of Slurm's is.
    let _ = nix::unistd::setsid();
    let open = std::fs::read_dir("/proc/self/fd")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for descriptor in Vec::<i32>::from_iter(open).into_iter().filter(|descriptor| *descriptor > 2) {
        // One of them was the listing's own.
        let _ = nix::unistd::close(descriptor);
    }
    Ok(())
}

/// Is a watcher. With `RELAY` and a command in place of orders, it becomes that command instead, once it has left.
pub fn serve(orders: &OsStr) -> Exit {
    let watch = || -> Result<(), Box<dyn std::error::Error>> {
        leave()?;
        if orders == RELAY {
            let mut words = std::env::args_os().skip(3);
            return Err(Command::new(words.next().unwrap_or_default()).args(words).exec().into());
        }
        raise_descriptor_limit();
        let Watcher { start, pids, pod } = serde_json::from_slice(orders.as_encoded_bytes())?;
        let mut selection = start.common.selection();
        if !pids.is_empty() {
            let register_library = selection.register_library.take();
            selection = Default::default();
            (selection.pids, selection.register_library) = (pids, register_library);
        }
        let mut plan = start.max_size.into_iter().fold(start.common.options(), Options::max_size).plan()?;
        plan.terms.room_limit = pod.as_ref().map(room_limit).unwrap_or_default();
        let group = Group::take_over(&selection, &plan, &Interrupt::default(), |_, _| {});
        let nothing = File::options().write(true).open("/dev/null")?;
        std::env::set_current_dir("/")?;
        group.watch(|| {
            _ = (nix::unistd::write(io::stdout(), BEGUN.as_bytes()), nix::unistd::dup2_stdout(nothing))
        });
        Ok(())
    };
    watch().map_or(Exit::Failed, |()| Exit::Done)
}

/// Leaves a watcher for the sessions that a `start` has opened in `pids`, if there are any.
pub fn watch(start: Option<&StartArgs>, pids: Vec<i32>, pod: Option<&Placement>) -> Vec<Update> {
    let orders = start.filter(|_| !pids.is_empty()).map(|start| Watcher {
        start: start.clone(),
        pids,
        pod: pod.cloned(),
    });
    orders.and_then(|orders| orders.start_here()).map(Update::warning).into_iter().collect()
}
