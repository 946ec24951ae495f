//! Makes a real remote call and runs AMD's tools, on processes of our own.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::prelude::*;
use super::tools::{avail, gpus_listed, program};
use crate::call::{CallError, Deadline, Ending, Gadgets, Stopped, Tracer};
use crate::process::{Maps, Pid, Process};
use crate::resolve::{Libc, Library};
use crate::rocm::install::on_path;

pub(super) const CHECKS: &[Check] = &[
    Check::new("smoke.call", "a remote call into our own child returns", call)
        .after(&["ptrace.yama", "ptrace.seccomp"])
        .probing(Probe::Process),
    Check::new("smoke.gpu", "rocprofv3-avail finds a GPU", gpu)
        .after(&["driver.access", "tools.avail-runs"])
        .probing(Probe::Gpu),
    Check::new("smoke.rocprofv3", "rocprofv3 runs a program", rocprofv3)
        .after(&["install.tool", "tools.rocprofv3", "driver.access"])
        .probing(Probe::Gpu),
];

/// One of the system's small programs.
fn utility(cx: &Context<'_>, name: &str) -> Result<PathBuf, Box<Finding>> {
    let usual = || ["/usr/bin", "/bin"].map(|bin| PathBuf::from(bin).join(name)).into_iter();
    on_path(&cx.us.view, &cx.us.variables, name)
        .or_else(|| usual().find(|path| path.is_file()))
        .ok_or_else(|| skip(format!("there is no `{name}` to try it on")).into())
}

/// A `cat` of ours. It is ended when this is dropped.
struct Echo(Child);

impl Echo {
    /// Whether it sends a byte back in time.
    fn answers(&mut self, limit: Duration) -> bool {
        let (Some(input), Some(output)) = (&mut self.0.stdin, &mut self.0.stdout) else { return false };
        let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
        input.write_all(b"\n").is_ok()
            && poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], limit) == Ok(1)
            && output.read(&mut [0]).is_ok_and(|length| length == 1)
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn call(cx: &Context<'_>) -> CheckResult {
    children::refuse_if_privileged()?;
    let (cat, timeout) = (utility(cx, "cat")?, cx.options.timeout);
    let failed = |why: &dyn std::fmt::Display| {
        fail(format!("a remote call into {} failed", for_terminal(&cat))).detail(format!("Reason: {why}."))
    };
    let mut command = children::command(cx, &cat);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut echo = Echo(command.spawn().map_err(|error| failed(&error))?);
    if !echo.answers(timeout) {
        return Ok(failed(&"it does not echo its input"));
    }

    let process = Process::open(Pid::from_raw(echo.0.id() as i32)).map_err(|error| failed(&error))?;
    // Once it is back in its `read`, nothing of its own overwrites the result on its stack.
    let start = Instant::now();
    while process.stat().is_ok_and(|stat| stat.state == 'R') && start.elapsed() < timeout {
        std::thread::sleep(Duration::from_millis(1));
    }
    process.check_condition(process.pid())?;
    let maps = Maps::read(&process).map_err(|error| process.explain(error))?;
    let libc = maps.objects().iter().find(|object| Libc::is_named_so(&object.file));
    let libc = libc.ok_or_else(|| {
        skip(format!("{} is linked statically, so it has no function to call", for_terminal(&cat)))
    })?;
    let getpid =
        Library::of(&maps, libc).and_then(|libc| libc.function("getpid")).map_err(|error| failed(&error))?;
    let deadline = Deadline { timeout, give_up: &AtomicBool::new(false), alert: &drop };
    let (ending, result) = remote_call(&maps, getpid, deadline).map_err(|error| match error {
        CallError::NotPermitted => Finding::of(Fail, &process.denied()),
        error => failed(&error),
    })?;
    Ok(match ending {
        Ending::Over if result != process.status().inner_pid => failed(&format!("getpid gave {result}")),
        Ending::Over if !echo.answers(timeout) => failed(&"it did not carry on afterwards"),
        Ending::Over => pass(format!("getpid ran in {}, which then carried on", for_terminal(&cat))),
        Ending::Rescued(fault) => failed(&format!("the call raised signal {}", fault.signal)),
        _ => failed(&"the call did not return"),
    })
}

/// Calls a function without arguments on a process's main thread, and gives its result.
fn remote_call(maps: &Maps, function: u64, deadline: Deadline<'_>) -> Result<(Ending, i32), CallError> {
    let process = maps.process();
    let gadgets = Gadgets::find(process, maps.objects().iter().flat_map(|object| &object.code))?;
    Tracer::run(|tracer| {
        let stopped = Stopped::seize(tracer, process, process.pid(), deadline)?;
        let mut chain = stopped.chain(gadgets, None)?;
        let mut result = [0; 4];
        let address = chain.push(&result);
        chain.call(function, &[], Some(address));
        let ending = stopped.commit(chain, maps)?.wait(deadline, &|| ());
        process.read_memory(address, &mut result)?;
        Ok((ending, i32::from_le_bytes(result)))
    })?
}

fn gpu(cx: &Context<'_>) -> CheckResult {
    let what = "`rocprofv3-avail info`";
    let listed = children::run_ok(cx, avail(cx)?.arg("info"), what, Fail)?;
    Ok(match gpus_listed(&listed.stdout) {
        0 => children::explained(cx, fail(format!("{what} finds no GPU")), &listed),
        gpus => pass(format!("it finds {}", counted(gpus, "GPU"))),
    })
}

fn rocprofv3(cx: &Context<'_>) -> CheckResult {
    let mut command = children::command(cx, program(cx.runnable_rocm()?, &["rocprofv3"])?);
    let true_program = utility(cx, "true")?;
    children::refuse_if_privileged()?;
    let scratch = std::env::temp_dir()
        .join(format!("rocattach-smoke-{:016x}", crate::sys::random().unwrap_or_default()));
    let scratch = std::path::absolute(&scratch).unwrap_or(scratch);
    std::fs::DirBuilder::new()
        .mode(0o700)
        .create(&scratch)
        .map_err(|error| skip(format!("{} cannot be created: {error}", for_terminal(&scratch))))?;
    command.current_dir(&scratch).args(["--kernel-trace", "-d"]).arg(&scratch).arg("--").arg(&true_program);
    let finished = children::run_ok(cx, &mut command, "rocprofv3", Fail);
    let _ = std::fs::remove_dir_all(&scratch);
    finished?;
    Ok(pass(format!("it ran {}", for_terminal(true_program)))
        .detail("That program launches no kernel, so no trace was checked."))
}
