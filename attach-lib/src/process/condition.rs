//! Says in words why a process cannot be entered, whatever it runs.

use std::path::Path;

use super::permission::Obstacle;
use super::{Pid, Process, ProcessError};
use crate::problem::{Cause, Control, Problem, fix};
use crate::text::for_terminal;

impl Process {
    /// Refuses a process that has no 64-bit program to look into.
    pub fn check_program(&self) -> Result<(), Problem> {
        if self.status.is_dead() {
            return Err(Problem::new(Cause::Gone, format!("pid {} is a zombie", self.pid))
                .detail(format!(
                    "It has exited, and its parent, pid {}, has not collected it yet.",
                    self.status.parent
                ))
                .fix(fix!["name a job that still runs; `", Control::List, "` shows them."]));
        }
        if self.is_32_bit() {
            return Err(Problem::new(Cause::Unsupported, format!("pid {} is a 32-bit process", self.pid))
                .detail("ROCm and rocattach are for x86-64 only.")
                .fix(fix!["name the 64-bit process that uses the GPU; `", Control::List, "` shows them."]));
        }
        Ok(())
    }

    /// Refuses a process whose thread `tid` could not run a call now.
    pub fn check_condition(&self, tid: Pid) -> Result<(), Problem> {
        let pid = self.pid;
        let status = self.thread_status(tid).map_err(|error| self.explain(error))?;
        let main_tracer = || self.thread_status(pid).map_or(0, |main| main.tracer);
        if let Some(tracer) =
            Some(if status.tracer == 0 && tid != pid { main_tracer() } else { status.tracer })
                .filter(|tracer| *tracer != 0)
        {
            return Err(traced(pid, Pid::from_raw(tracer)));
        }
        if status.state == 'T' {
            return Err(self.stopped());
        }
        if let Some(file) = self.freezer() {
            return Err(self.frozen().detail(format!("{} says so.", for_terminal(file))));
        }
        if status.shadow_stack {
            return Err(Problem::new(Cause::Unsupported, format!("pid {pid} runs with a shadow stack"))
                .detail("A call that it did not make itself would fault when it returns.")
                .fix("start the job with GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK."));
        }
        Ok(())
    }

    /// The problem of a process that a signal has stopped.
    pub fn stopped(&self) -> Problem {
        Problem::new(Cause::Stopped, format!("pid {} is stopped", self.pid))
            .detail("rocattach does not resume what someone else stopped.")
            .fix(format!("continue it with `kill -CONT {}`.", self.pid))
    }

    /// The problem of a process in a frozen cgroup.
    pub fn frozen(&self) -> Problem {
        let how = match self.container() {
            Ok(Some(id)) if self.is_in_cgroup("libpod") => {
                format!("unpause its container, as the user who started it: `podman unpause {}`.", &id[..12])
            }
            Ok(Some(id)) if !self.is_in_cgroup("kubepods") => format!(
                "unpause its container: `docker unpause {}`, or your runtime's equivalent.",
                &id[..12]
            ),
            _ => "have whoever froze its cgroup thaw it.".into(),
        };
        Problem::new(Cause::Frozen, format!("pid {} is frozen (paused)", self.pid)).fix(how)
    }

    /// The problem of a process that has exited.
    pub fn gone(&self) -> Problem {
        Problem::new(Cause::Gone, format!("pid {} has exited", self.pid))
    }

    /// Puts a failure to examine this process into words.
    pub fn explain(&self, error: ProcessError) -> Problem {
        if matches!(error, ProcessError::Gone) || !self.is_alive() {
            return self.gone().caused_by(error);
        }
        match error {
            ProcessError::Denied => self.denied().caused_by(error),
            ProcessError::NoThreads(_) => error.into_problem(&format!("pid {} cannot be called", self.pid)),
            _ => error.into_problem(&format!("pid {} cannot be examined", self.pid)),
        }
    }

    /// The problem of a process that the kernel does not let us trace.
    pub fn denied(&self) -> Problem {
        let problem = Problem::new(Cause::Permission, format!("no permission to trace pid {}", self.pid));
        // Kubernetes gives every container this variable.
        let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let contained =
            in_pod || ["/.dockerenv", "/run/.containerenv"].iter().any(|file| Path::new(file).exists());
        let privileged = if in_pod {
            // Kubernetes gives an added capability to root alone.
            "run rocattach in a container of the pod whose securityContext has `runAsUser: 0` and adds the \
             capability SYS_PTRACE"
        } else if contained {
            "run rocattach on the host with sudo, or in a container that has --cap-add SYS_PTRACE"
        } else {
            "run this one command with sudo"
        };
        let obstacle = match self.obstacle() {
            Ok(obstacle) => obstacle,
            Err(error) => return problem.detail(format!("The reason cannot be worked out: {error}.")),
        };
        match obstacle {
            Obstacle::UserNamespace => problem
                .detail(
                    "rocattach runs in a user namespace that the job is outside of, and its privileges end \
                     there.",
                )
                .fix("run rocattach outside that namespace, or inside the job's own."),
            Obstacle::OtherUser(_) | Obstacle::OtherGroup(_) if in_pod => {
                let (uid, gid) = (self.status.uids[1], self.status.gids[1]);
                problem.detail(format!("It runs as uid {uid} and gid {gid}, and rocattach does not.")).fix(format!(
                    "give rocattach's container `runAsUser: {uid}` and `runAsGroup: {gid}`; or {privileged}."
                ))
            }
            Obstacle::OtherUser(uid) if contained => problem
                .detail(format!("It runs as another user, uid {uid}."))
                .fix(format!("run rocattach as that user (`docker exec -u {uid} ...`), or {privileged}.")),
            Obstacle::OtherUser(uid) => {
                problem.detail(format!("It runs as another user, uid {uid}.")).fix(if uid == 0 {
                    format!("{privileged}.")
                } else {
                    format!("run rocattach as that user (`sudo -u '#{uid}' rocattach ...`), or with sudo.")
                })
            }
            Obstacle::OtherGroup(gid) => problem
                .detail(format!("It runs with another group, gid {gid}, as after `newgrp`."))
                .fix(format!("run rocattach with that group (`sudo -g '#{gid}' rocattach ...`).")),
            Obstacle::Capabilities => {
                problem.detail("It has capabilities that rocattach lacks.").fix(format!("{privileged}."))
            }
            Obstacle::NotDumpable => problem
                .detail(
                    "It is not dumpable: it has changed user, runs a set-id program or has called \
                     prctl(PR_SET_DUMPABLE, 0).",
                )
                .fix(format!("{privileged}.")),
            Obstacle::Yama(1) => problem
                .detail("Yama (kernel.yama.ptrace_scope = 1) lets a user trace only descendants.")
                .fix(format!("{privileged}; or have the job allow it with prctl(PR_SET_PTRACER).")),
            Obstacle::Yama(2) => problem
                .detail("Yama (kernel.yama.ptrace_scope = 2) lets only CAP_SYS_PTRACE trace.")
                .fix(format!("{privileged}.")),
            Obstacle::Yama(scope) => problem
                .detail(format!(
                    "Yama (kernel.yama.ptrace_scope = {scope}) forbids all tracing, also for root."
                ))
                .fix("ask the administrator: that setting can be lowered only by a reboot."),
            Obstacle::Policy => problem
                .detail(
                    "Users and capabilities allow it, so a seccomp filter on rocattach, AppArmor or SELinux \
                     denies it.",
                )
                .details(contained.then(|| "A tracer outside this container would look the same.".into()))
                .fix(if contained {
                    format!("{privileged}.")
                } else {
                    "run rocattach outside its sandbox; `dmesg` shows a security module's denial.".into()
                }),
        }
    }
}

fn traced(pid: Pid, tracer: Pid) -> Problem {
    // The tracer is a thread, and its process is what a user knows.
    let owner = Process::open(tracer).and_then(|thread| Process::open(Pid::from_raw(thread.status.process)));
    let who = owner.map_or_else(
        |_| format!("pid {tracer}"),
        |owner| format!("{} (pid {})", for_terminal(&owner.status.name), owner.pid),
    );
    Problem::new(Cause::Traced, format!("pid {pid} is traced by {who}"))
        .detail("A thread can have only one tracer.")
        .fix(format!("detach {who} from it first."))
}
