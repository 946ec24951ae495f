//! The documented API, against live jobs, and its released shape.

use attach_lib::{Cause, ErrorKind, Options, Session, resolve};
use elf_fixtures::{Install, files_under, scratch_dir};

#[test]
fn resolve_agrees_with_the_jobs_own_dlsym() {
    let job = Install::new().job().spawn();
    let (pid, name) = (job.pid() as u32, "rocprofiler_register_attach");
    assert_eq!(resolve(pid, "librocprofiler-register.so", name), Ok(job.dlsym(name)));
    assert_eq!(resolve(pid, "libc.so", name).unwrap_err().cause(), Cause::Unresolved);
    assert_eq!(resolve(u32::MAX, "libc.so", name).unwrap_err().cause(), Cause::NotFound);
}

#[test]
fn a_session_collects_what_its_options_name_and_gives_the_files() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let options = Options::new().switch("--kernel-trace").option("pmc", ["A", "B"]).variable("MINE", "1");
    let session = Session::attach(job.pid() as u32, &options.output_directory(out.path())).unwrap();
    let sent = ["ROCPROF_KERNEL_TRACE", "ROCPROF_COUNTERS", "MINE"].map(|name| job.getenv(name).unwrap());
    assert_eq!(sent, ["1", "pmc: A B", "1"]);
    let capture = std::thread::spawn(|| session.detach()).join().unwrap().unwrap();
    let paths: Vec<_> = capture.files.into_iter().map(|file| file.path).collect();
    assert_eq!((paths.len(), paths), (2, files_under(out.path())));
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
fn a_dropped_session_detaches_and_delivers() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let session = Session::attach(job.pid() as u32, &Options::new().output_directory(out.path())).unwrap();
    assert!(session.remarks()[0].contains("--runtime-trace"));
    drop(session);
    assert_eq!(job.calls(), ["attach", "detach"]);
    assert_eq!(files_under(out.path()).len(), 1);
    job.assert_healthy();
}

#[test]
fn bad_options_are_refused_before_the_job_is_touched() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let options = || Options::new().output_directory(out.path());
    for (options, cause) in [
        (options().switch("--no-such-trace"), Cause::Settings),
        (options().switch("--pmc"), Cause::Settings),
        (options().variable("ROCPROF_OUTPUT_FORMAT", "xml"), Cause::Settings),
        (options().tool_library("/no/such.so"), Cause::Library),
    ] {
        let error = Session::attach(job.pid() as u32, &options).unwrap_err();
        assert_eq!((error.kind(), error.cause()), (ErrorKind::Refused, cause), "{error}");
    }
    assert!(job.calls().is_empty());
}

/// What commit 2408bb7 promised. A break stops this module from compiling. Lines are only added.
mod released {
    use std::ffi::{OsStr, OsString};
    use std::fmt::{Debug, Display};
    use std::panic::{RefUnwindSafe, UnwindSafe};
    use std::path::{Path, PathBuf};
    use std::time::{Duration, SystemTime};

    use attach_lib::{Capture, CapturedFile, Cause, Error, ErrorKind, Options, Session, resolve};
    use serde::Serialize;
    use serde::de::DeserializeOwned;

    /// Compiles only if the type has the traits, and all the automatic ones.
    macro_rules! implements {
        ($type:ty: $($traits:tt)+) => {
            const _: fn() = {
                fn check<T: $($traits)+ + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>() {}
                check::<$type>
            };
        };
    }

    implements!(Options: Clone + Debug + Default);
    implements!(Session: Debug);
    implements!(Capture: Clone + Debug + Default + Eq);
    implements!(CapturedFile: Clone + Debug + Eq);
    implements!(Error: Clone + Debug + Display + Eq + std::error::Error);
    implements!(ErrorKind: Copy + Debug + Eq);
    implements!(Cause: Copy + Debug + Eq + Serialize + DeserializeOwned);

    const _: fn() -> Options = Options::new;
    const _: fn(Options, &str) -> Options = Options::switch;
    const _: fn(Options, Duration) -> Options = Options::timeout;
    const _: fn(u32, &Options) -> Result<Session, Error> = Session::attach;
    const _: fn(&Session) -> Vec<String> = Session::remarks;
    const _: fn(Session) -> Result<Capture, Error> = Session::detach;
    const _: fn(&Error) -> ErrorKind = Error::kind;
    const _: fn(&Error) -> Cause = Error::cause;

    /// The generic functions, with arguments of which nothing but the released bounds is known.
    fn generic<P: AsRef<Path>, S: AsRef<OsStr>, T: AsRef<OsStr>, I: IntoIterator<Item = S>>() {
        let _: fn(u32, P, &str) -> Result<u64, Error> = resolve;
        let _: fn(Options, &str, I) -> Options = Options::option;
        let _: fn(Options, S, T) -> Options = Options::variable;
        let _: fn(Options, S) -> Options = Options::tool_library;
        let _: fn(Options, P) -> Options = Options::output_directory;
    }
    const _: fn() = generic::<PathBuf, OsString, String, Vec<OsString>>;

    const _: fn(Capture) -> (PathBuf, Vec<CapturedFile>) = |capture| (capture.directory, capture.files);
    const _: fn(Capture) -> [Option<SystemTime>; 2] = |capture| [capture.attached, capture.detached];
    const _: fn(CapturedFile) -> (PathBuf, u64) = |file| (file.path, file.bytes);

    #[test]
    fn variants_keep_their_numbers_and_causes_their_spelling() {
        let kinds = [ErrorKind::Refused, ErrorKind::Failed, ErrorKind::Unknown];
        assert_eq!(kinds.map(|kind| kind as usize), [0, 1, 2]);
        let causes = [
            (Cause::NotFound, "not_found"),
            (Cause::Permission, "permission"),
            (Cause::Stopped, "stopped"),
            (Cause::Frozen, "frozen"),
            (Cause::Traced, "traced"),
            (Cause::Gone, "gone"),
            (Cause::Unsupported, "unsupported"),
            (Cause::NotRocm, "not_rocm"),
            (Cause::Unresolved, "unresolved"),
            (Cause::NotOptedIn, "not_opted_in"),
            (Cause::NotListening, "not_listening"),
            (Cause::ForkedChild, "forked_child"),
            (Cause::NoThread, "no_thread"),
            (Cause::Library, "library"),
            (Cause::Settings, "settings"),
            (Cause::Output, "output"),
            (Cause::SessionOpen, "session_open"),
            (Cause::NoSession, "no_session"),
            (Cause::Busy, "busy"),
            (Cause::Crashed, "crashed"),
            (Cause::Status, "status"),
            (Cause::Abandoned, "abandoned"),
            (Cause::System, "system"),
            (Cause::Memory, "memory"),
        ];
        for (number, (cause, spelling)) in causes.into_iter().enumerate() {
            assert_eq!(cause as usize, number, "{cause:?}");
            assert_eq!(serde_json::to_value(cause).unwrap(), spelling);
            assert_eq!(serde_json::from_value::<Cause>(spelling.into()).unwrap(), cause);
        }
    }
}

#[test]
fn the_tool_library_can_be_named_by_its_variable() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let options =
        Options::new().output_directory(&out).variable("ROCPROF_ATTACH_TOOL_LIBRARY", "/no/such.so");
    let error = Session::attach(job.pid() as u32, &options).unwrap_err();
    assert!(error.to_string().contains("leave out Options::tool_library"), "{error}");
}

#[test]
fn a_failed_detach_can_be_tried_again_and_a_deliverys_warnings_are_seen() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let options = Options::new().output_directory(&out).variable("ROCP_STANDIN_DETACH", "untidy");
    let mut session = Session::attach(job.pid() as u32, &options).unwrap();
    job.signal(nix::sys::signal::Signal::SIGSTOP);
    elf_fixtures::wait_until("the stop", || job.threads().iter().all(|thread| thread.state() == Some('T')));
    assert_eq!(session.try_detach().unwrap_err().cause(), Cause::Stopped);
    job.signal(nix::sys::signal::Signal::SIGCONT);
    job.ping();
    let capture = session.try_detach().unwrap();
    assert!(!capture.files.is_empty() && capture.warnings[0].message.contains("cannot be delivered safely"));
    assert_eq!(session.try_detach().unwrap_err().cause(), Cause::NoSession);
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
fn an_error_keeps_its_source() {
    let rocm = Install::new();
    let (job, options) = (rocm.job().spawn(), Options::new().output_directory(rocm.tool_file().join("out")));
    let error = Session::attach(job.pid() as u32, &options).unwrap_err();
    let source = std::error::Error::source(&error).and_then(|source| source.downcast_ref::<std::io::Error>());
    assert_eq!(source.map(std::io::Error::kind), Some(std::io::ErrorKind::NotADirectory));
}
