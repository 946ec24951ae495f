//! Each victim is content when left alone, and notices the damage that it is there for.

use std::os::unix::process::ExitStatusExt;

use elf_fixtures::{Bystander, Cc, Install, Job, KillAt, Victim, deny, wait_until};
use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

fn spawn(victim: Victim) -> Job {
    Install::builder().rocm_7_2().build().job().victim(victim).spawn()
}

fn tamper(job: &Job, thread: &str, change: impl FnOnce(Pid, &mut user_regs_struct)) {
    let tid = Pid::from_raw(job.thread_named(thread).unwrap().pid());
    ptrace::seize(tid, ptrace::Options::empty()).unwrap();
    ptrace::interrupt(tid).unwrap();
    waitpid(tid, Some(WaitPidFlag::__WALL)).unwrap();
    let mut registers = ptrace::getregs(tid).unwrap();
    change(tid, &mut registers);
    ptrace::setregs(tid, registers).unwrap();
    ptrace::detach(tid, None).unwrap();
}

#[test]
fn exact_victims_name_what_changed() {
    for (victim, thread) in [
        (Victim::Exact, "app-thread"),
        (Victim::ExactAsHelper, "rocp-bg-attach"),
        (Victim::ExactSpinning, "app-spinning"),
    ] {
        let job = spawn(victim);
        for _ in 0..20 {
            tamper(&job, thread, |_, _| {});
            assert_eq!(job.verify(), "exact");
        }
        assert!(job.errno_kept());

        tamper(&job, thread, |tid, registers| {
            registers.r12 ^= 1;
            registers.eflags ^= 0x400;
            ptrace::write(tid, (registers.rsp - 128) as _, 0).unwrap();
        });
        assert_eq!(job.verify(), "differs: r12 flags red-zone");
        assert_eq!(job.verify(), "exact");
    }
}

#[test]
fn an_exact_victim_notices_vector_state() {
    let job = spawn(Victim::Exact);
    tamper(&job, "app-thread", |tid, _| {
        let mut state = ptrace::getregset::<ptrace::regset::NT_PRFPREG>(tid).unwrap();
        state.xmm_space[3 * 4] ^= 1;
        state.mxcsr = 0x1f80;
        state.cwd = 0x37f;
        ptrace::setregset::<ptrace::regset::NT_PRFPREG>(tid, state).unwrap();
    });
    assert_eq!(job.verify(), "differs: vector3 mxcsr x87-control");
}

#[test]
fn an_exact_victim_notices_an_interrupted_wait() {
    let job = spawn(Victim::Exact);
    tamper(&job, "app-thread", |_, registers| registers.rax = -libc::EINTR as u64);
    assert_eq!(job.verify(), "differs: EINTR");
}

#[test]
fn a_shallow_stack_ends_where_asked() {
    let job = Install::new().job().victim(Victim::Exact).stack_left(4).spawn();
    tamper(&job, "app-thread", |_, registers| {
        let maps = String::from_utf8(job.maps()).unwrap();
        let guard_end = format!("-{:x} ---p", registers.rsp - 4096);
        assert!(maps.contains(&guard_end), "no {guard_end} in {maps}");
    });
    assert_eq!(job.verify(), "exact");
}

#[test]
fn only_the_application_thread_is_in_an_untimed_futex_wait() {
    for victim in [Victim::Plain, Victim::Exact, Victim::Signals, Victim::Wakeups] {
        let job = spawn(victim);
        wait_until("one parked thread", || {
            let parked = job.threads().into_iter().filter(|thread| {
                let call = std::fs::read_to_string(format!("/proc/{}/syscall", thread.pid())).unwrap();
                let words: Vec<_> = call.split(' ').collect();
                words[0] == "202" && words[4] == "0x0"
            });
            parked.eq(job.thread_named("app-thread"))
        });
    }
}

#[test]
fn signals_are_counted_with_their_sender() {
    let job = spawn(Victim::Signals);
    job.signal(Signal::SIGUSR1);
    wait_until("the signal", || job.signals_received().len() == 1);
    let arrival = job.signals_received()[0];
    assert_eq!((arrival.signal, arrival.sender), (libc::SIGUSR1, std::process::id() as i32));
    assert_eq!(arrival.tid, job.thread_named("app-thread").unwrap().pid());

    assert_eq!(job.ask("send 2000"), "sent 2000");
    assert_eq!(job.ask("report"), "each once");
}

#[test]
fn lost_wakeups_and_stopped_siblings_are_counted() {
    let job = spawn(Victim::Wakeups);
    assert!(job.wakeups().undisturbed());
    assert_eq!(job.ask("lose-one"), "ok");
    assert_eq!(job.wakeups().lost, 1);
    tamper(&job, "app-epoll", |_, _| {});
    wait_until("the EINTR", || job.wakeups().epoll_interrupts == 1);
}

#[test]
#[ignore = "needs musl-gcc"]
fn victims_work_with_musl() {
    let rocm = Install::builder().musl().build();
    assert_eq!(rocm.job().victim(Victim::Exact).spawn().verify(), "exact");
    assert!(rocm.job().victim(Victim::Wakeups).spawn().wakeups().undisturbed());
    let job = rocm.job().victim(Victim::Signals).spawn();
    job.ask("send 100");
    assert_eq!(job.ask("report"), "each once");
}

#[test]
fn bystanders_are_what_they_claim() {
    assert_eq!(Bystander::zombie().state(), Some('Z'));

    let narrow = Bystander::thirty_two_bit();
    assert_eq!(std::fs::read(format!("/proc/{}/exe", narrow.pid())).unwrap()[4], 1);

    let job = spawn(Victim::Plain);
    let tracer = Bystander::tracer(job.pid());
    assert_eq!(job.status("TracerPid"), Some(tracer.pid().to_string()));
    job.assert_healthy();
    drop(tracer);
    assert!(!job.is_traced());
}

/// Takes three steps that touch nothing, and exits with the last `errno`.
fn stepper() -> std::path::PathBuf {
    let source = r#"
        #include "common.h"
        #include <sys/ptrace.h>
        #include <sys/uio.h>
        int main(void) {
            ptrace(PTRACE_CONT, getpid(), 0, 0);
            process_vm_writev(getpid(), 0, 0, 0, 0, 0);
            ptrace(PTRACE_DETACH, getpid(), 0, 0);
            return errno;
        }"#;
    Cc::program("stepper", source).build()
}

#[test]
fn deny_gives_enosys() {
    let code = |calls| deny(calls, stepper()).status().unwrap().code();
    assert_eq!(code(&["openat2"]), Some(libc::ESRCH));
    assert_eq!(code(&["openat2", "ptrace"]), Some(libc::ENOSYS));
}

#[test]
fn kill_at_counts_and_kills() {
    let count = KillAt::step(0);
    assert_eq!(count.command(stepper()).status().unwrap().code(), Some(libc::ESRCH));
    assert_eq!(count.steps(), ["ptrace 0x7", "process_vm_writev", "ptrace 0x11"]);

    let kill = KillAt::step(2);
    assert_eq!(kill.command(stepper()).status().unwrap().signal(), Some(libc::SIGKILL));
    assert_eq!(kill.steps().len(), 2);
}
