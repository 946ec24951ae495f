//! Commands that start the job somewhere else, where their own variables do not reach.

use std::ffi::OsString;
use std::path::Path;

use crate::problem::{Cause, Diagnostics, Problem};
use crate::rocm::names::{LISTEN_LIBRARY, OPT_IN};
use crate::text::quoted;

/// The command, with options that pass the variables on where it has such. For others, a warning names the way.
pub fn pass_on(command: &[OsString], library: Option<&Path>, diagnostics: &mut Diagnostics) -> Vec<OsString> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let name = |index: usize| words.get(index).and_then(|word| word.rsplit('/').next()).unwrap_or_default();
    let has = |start: &str| words.iter().any(|word| word.starts_with(start));
    let first = usize::from(name(0) == "sudo" && ["docker", "podman", "nerdctl"].contains(&name(1)));
    let inside = "put `rocattach run --` before the job's own program";
    let fix = match name(first) {
        "docker" | "podman" | "nerdctl" => {
            let verb = first + 1 + usize::from(name(first + 1) == "container");
            if let (Some(library), "run" | "create", false) =
                (library, name(verb), words.iter().any(|it| it.contains("LD_PRELOAD")))
            {
                return with_mount(command, verb + 1, library, diagnostics);
            }
            format!("{inside}, inside the container; or see `rocattach run --print` for its Dockerfile.")
        }
        "kubectl" | "docker-compose" => format!("{inside}, inside the container."),
        "ssh" | "pdsh" | "sudo" | "su" | "systemd-run" => format!("{inside}, after {}.", name(first)),
        "env" if ["-i", "-", "--ignore-environment"].contains(&name(1)) => format!("{inside}, after env."),
        "mpirun" | "mpiexec" | "orterun" | "prterun" => {
            format!("on several hosts, {inside}, after {}.", name(first))
        }
        "deepspeed" if has("--hostfile") || has("-H") || Path::new("/job/hostfile").exists() => {
            "add them to DeepSpeed's own list, with `rocattach run --print >> .deepspeed_env`.".into()
        }
        _ => return command.into(),
    };
    let message = format!("{} may not pass {OPT_IN} and LD_PRELOAD on to the job", name(first));
    diagnostics.warn(Problem::new(Cause::NotListening, message).fix(fix));
    command.into()
}

/// A `docker run` that gets the library, and the variables, at this place among its words.
fn with_mount(
    command: &[OsString],
    place: usize,
    library: &Path,
    diagnostics: &mut Diagnostics,
) -> Vec<OsString> {
    let mut mount = OsString::from_iter(["--volume=".as_ref(), library.as_os_str()]);
    mount.push(format!(":/{LISTEN_LIBRARY}:ro"));
    let options =
        [format!("--env={OPT_IN}=1").into(), format!("--env=LD_PRELOAD=/{LISTEN_LIBRARY}").into(), mount];
    let shown = Vec::from_iter(options.iter().map(quoted)).join(" ");
    diagnostics.note(format!("the container gets {shown}, in place of any LD_PRELOAD of its image"));
    [&command[..place], &options, &command[place..]].concat()
}
