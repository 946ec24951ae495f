//! The documented API, against live jobs.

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
    assert_eq!([capture.files[0].path.clone()], files_under(out.path())[..]);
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
