//! Traces the kernels of a running job for five seconds: `cargo run -p attach-lib --example trace_kernels -- PID`.

use std::time::Duration;

use attach_lib::{Options, Session};

fn main() -> std::process::ExitCode {
    capture().inspect_err(|error| eprintln!("error: {error}")).map_or(1, |()| 0).into()
}

fn capture() -> Result<(), Box<dyn std::error::Error>> {
    let pid = std::env::args().nth(1).ok_or("name a pid")?.parse()?;
    let options = Options::new().switch("--kernel-trace").option("--output-format", ["csv"]);

    let session = Session::attach(pid, &options)?;
    session.remarks().iter().for_each(|remark| eprintln!("{remark}"));
    std::thread::sleep(Duration::from_secs(5));
    for file in session.detach()?.files {
        println!("{} ({} bytes)", file.path.display(), file.bytes);
    }
    Ok(())
}
