//! The command's process before it is the command.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use attach_lib::internal::launch::with_given_signals;
use attach_lib::internal::text::{for_terminal, quoted};
use attach_lib::{Cause, Problem};
use nix::unistd::{
    AccessFlags, Gid, Uid, User, access, close, getgid, getuid, initgroups, setgroups, setresgid, setresuid,
};

use crate::console;
use crate::exit::CANNOT_RUN;

/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Answers whether the command could run, waits for the word, and becomes the command.
///
/// The arguments are the descriptor of the word, that of the answer, and the command.
pub fn stand_by(arguments: &[OsString]) -> ! {
    if let [waiting, answering, program, arguments @ ..] = arguments
        && let Ok(mut waiting) = adopt(waiting, false)
        && let Ok(mut answering) = adopt(answering, true)
    {
        let mut command = Command::new(program);
        let checked = become_invoker(&mut command).and_then(|()| check(program));
        let _ = answering.write_all(&serde_json::to_vec(&checked).unwrap_or_default());
        drop(answering);
        if checked.is_ok() && waiting.read_exact(&mut [0]).is_ok() {
            let error = with_given_signals(&mut command).args(arguments).exec();
            console::error(&Problem::new(Cause::System, format!("cannot run {}: {error}", quoted(program))));
        }
    }
    std::process::exit(CANNOT_RUN)
}

/// Exchanges an inherited end of a pipe for one that the command will not inherit.
fn adopt(number: &OsStr, is_for_writing: bool) -> io::Result<File> {
    let number: RawFd = number.to_string_lossy().parse().map_err(io::Error::other)?;
    let path = format!("/proc/self/fd/{number}");
    let end = File::options().read(!is_for_writing).write(is_for_writing).open(path)?;
    close(number)?;
    Ok(end)
}

/// Becomes the user who ran sudo, with that user's groups and home. Without sudo, takes our real ids.
fn become_invoker(command: &mut Command) -> Result<(), Problem> {
    let failed = |why: &dyn std::fmt::Display| {
        Problem::new(Cause::Permission, format!("cannot run the command as the user who ran sudo: {why}"))
            .fix("to run it as root, put `env -u SUDO_UID` before rocattach.")
    };
    let (mut uid, mut gid) = (getuid(), getgid());
    if uid.is_root() && std::env::var_os("SUDO_UID").is_some_and(|id| id != "0") {
        let id = |name| {
            let id = std::env::var(name).ok().and_then(|id| id.parse().ok());
            id.filter(|id| *id != u32::MAX).ok_or_else(|| failed(&format!("{name} holds no id")))
        };
        (uid, gid) = (Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?));
        let user = User::from_uid(uid).ok().flatten();
        let name = user.as_ref().map(|user| user.name.clone()).or_else(|| std::env::var("SUDO_USER").ok());
        match name.as_deref().and_then(|name| CString::new(name).ok()) {
            Some(name) => initgroups(&name, gid),
            None => setgroups(&[gid]),
        }
        .map_err(|errno| failed(&errno))?;
        if let Some(name) = &name {
            command.env("USER", name).env("LOGNAME", name);
        }
        if let Some(user) = user {
            command.env("HOME", user.dir).env("SHELL", user.shell);
        }
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_COMMAND", "SUDO_HOME"] {
            command.env_remove(name);
        }
    }
    setresgid(gid, gid, gid).and_then(|()| setresuid(uid, uid, uid)).map_err(|errno| failed(&errno))
}

fn can_run(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// Refuses a program that `execvp` would not find or could not run.
fn check(program: &OsStr) -> Result<(), Problem> {
    let name = quoted(program);
    let refuse = |cause, why: &str| {
        Problem::new(cause, format!("cannot run {name}: {why}")).detail("The job was not touched.")
    };
    if program.as_bytes().contains(&b'/') {
        let path = Path::new(program);
        return match path.metadata() {
            Ok(_) if can_run(path) => check_interpreter(path).map_err(|why| refuse(Cause::NotFound, &why)),
            Ok(found) if found.is_dir() => Err(refuse(Cause::NotFound, "it is a directory")),
            Ok(_) => Err(refuse(Cause::Permission, &format!("user {} may not execute it", getuid()))
                .fix(format!("run `chmod +x {name}`, or put its interpreter before it."))),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(refuse(Cause::Permission, &format!("user {} cannot reach it", getuid())))
            }
            Err(_) => Err(refuse(Cause::NotFound, "there is no such file")),
        };
    }
    let search = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let mut places = std::env::split_paths(&search).map(|directory| directory.join(program));
    if let Some(path) = places.find(|path| can_run(path)) {
        return check_interpreter(&path).map_err(|why| refuse(Cause::NotFound, &why));
    }
    let fix = if can_run(Path::new(program)) {
        format!("write {}.", quoted(Path::new(".").join(program)))
    } else if program.as_bytes().contains(&b' ') {
        format!("leave out the quotes, or have a shell read it: `-- sh -c {name}`.")
    } else if program.as_bytes().contains(&b'=') {
        "put `env` before the variables.".into()
    } else if std::env::var_os("SUDO_UID").is_some() {
        "give its whole path, since sudo has a PATH of its own.".into()
    } else {
        "give its path.".into()
    };
    Err(refuse(Cause::NotFound, "it is not on PATH").fix(fix))
}

/// Says why a script's `#!` line leads nowhere.
fn check_interpreter(script: &Path) -> Result<(), String> {
    let mut head = Vec::new();
    let _ = File::open(script).and_then(|file| file.take(256).read_to_end(&mut head));
    let Some(line) = head.strip_prefix(b"#!").and_then(|rest| rest.split(|byte| *byte == b'\n').next())
    else {
        return Ok(());
    };
    let Some(word) = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty()) else {
        return Ok(());
    };
    let interpreter = PathBuf::from(OsStr::from_bytes(word));
    if can_run(&interpreter) {
        Ok(())
    } else if word.ends_with(b"\r") {
        Err("its lines end in CRLF, which `dos2unix` mends".into())
    } else {
        Err(format!("its interpreter {} cannot be run", for_terminal(interpreter)))
    }
}
