//! From a command line to the program that will really run: through `PATH`, `#!` lines and `env`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::surroundings::{Doubt, Surroundings};
use crate::elf::Image;
use crate::process::Entry;
use crate::rocm::names;
use crate::text::{for_terminal, quoted};

/// The kernel follows four `#!` lines, and `env` may come between them.
const MOST_STEPS: usize = 8;
/// Holds a `#!` line, and the line after it.
const HEAD: u64 = 8192;
/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// How pip and uv begin a script whose interpreter's path a `#!` line cannot hold.
const RELAUNCH: &[u8] = b"'''exec' ";

/// An executable file that is no script.
pub(super) struct Program {
    /// Its absolute path as the command spells it, by which Python finds its environment.
    pub path: PathBuf,
    /// That path with no links in it.
    pub file: PathBuf,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// The letters of its options, if it is Python.
    pub python: Option<String>,
}

/// The doubt about a command that only leads to the job.
pub(super) fn indirect(path: &Path, why: &str) -> Doubt {
    Doubt {
        why: format!("{} {why}, and which ROCm those load cannot be told", for_terminal(path)),
        fix: format!(
            "put `rocattach run --` right before the job's own program, or put the path of the job's {} in \
             LD_PRELOAD.",
            names::REGISTER_LIBRARY
        ),
    }
}

/// The program that the command runs.
pub(super) fn find(here: &Surroundings, program: &OsStr, arguments: &[OsString]) -> Result<Program, Doubt> {
    let mut words: Vec<OsString> = [program.to_owned()].iter().chain(arguments).cloned().collect();
    let mut script: Option<PathBuf> = None;
    for _ in 0..MOST_STEPS {
        let Some((path, entry)) = locate(here, &words[0]) else {
            let why = format!("There is no program {} that can be run", quoted(&words[0]));
            return Err(Doubt { why, fix: "name one that is on PATH, or give its path.".into() });
        };
        let unread = |error| Doubt::new(format!("{} cannot be read: {error}", for_terminal(&path)));
        let head = entry.read_start(HEAD).map_err(unread)?;
        if let Some(interpreter) = interpreter(&head, &entry.path) {
            words[0] = path.clone().into();
            words.splice(0..0, interpreter);
            script = Some(path);
            continue;
        }
        words.remove(0);
        if path.ends_with("env") {
            let start = usize::from(words.first().is_some_and(|word| word == "-S" || word == "--"));
            let is_plain =
                |word: &OsString| !word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b'=');
            if !words.get(start).is_some_and(is_plain) {
                return Err(indirect(&path, "changes the variables of other programs"));
            }
            words.drain(..start);
            continue;
        }
        let is_python = entry.path.file_name().is_some_and(is_python);
        if !head.starts_with(b"\x7fELF") || (script.is_some() && !is_python) {
            return Err(indirect(&script.unwrap_or(path), "is a script that may start other programs"));
        }
        let python = is_python.then(|| python_options(&words));
        return Ok(Program { path, file: entry.path, arguments: words, python });
    }
    Err(Doubt::new(format!("{} leads through too many interpreters", for_terminal(program))))
}

/// The file that `execvp` would run.
fn locate(here: &Surroundings, name: &OsStr) -> Option<(PathBuf, Entry)> {
    let list = here.variables.get("PATH").unwrap_or(DEFAULT_PATH.as_ref());
    let places: Vec<PathBuf> = if name.as_bytes().contains(&b'/') {
        vec![name.into()]
    } else {
        std::env::split_paths(list).map(|directory| directory.join(name)).collect()
    };
    places.into_iter().find_map(|place| {
        let entry = here.view.find(&place).ok()?;
        let runs = entry.is_file() && nix::unistd::access(&place, nix::unistd::AccessFlags::X_OK).is_ok();
        runs.then(|| (here.view.absolute(place), entry))
    })
}

/// The words that run the script `file`, which begins with `head`.
fn interpreter(head: &[u8], file: &Path) -> Option<Vec<OsString>> {
    let mut lines = head.strip_prefix(b"#!")?.split(|b| *b == b'\n');
    let words = lines.next()?.split(|b| b" \t".contains(b)).filter(|word| !word.is_empty());
    let words: Vec<OsString> = words.map(|word| OsStr::from_bytes(word).into()).collect();
    match lines.next().and_then(|line| relaunched(line.strip_prefix(RELAUNCH)?, file)) {
        Some(python) => Some(vec![python.into()]),
        None => (!words.is_empty()).then_some(words),
    }
}

/// The interpreter in the rest of a [`RELAUNCH`] line.
fn relaunched(line: &[u8], file: &Path) -> Option<PathBuf> {
    fn unquoted(word: &[u8]) -> &OsStr {
        match word {
            [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => OsStr::from_bytes(inner),
            _ => OsStr::from_bytes(word),
        }
    }
    let word = line.strip_suffix(br#" "$0" "$@""#)?;
    // A relocatable environment names the interpreter beside the script.
    match word.strip_prefix(br#""$(dirname -- "$(realpath -- "$0")")"/"#) {
        Some(name) => Some(file.with_file_name(unquoted(name))),
        None => Some(PathBuf::from(unquoted(word))).filter(|path| path.is_absolute()),
    }
}

/// Whether a file is called `python`, `python3.12`, `python3.13t` or the like.
fn is_python(name: &OsStr) -> bool {
    let version = name.as_bytes().strip_prefix(b"python");
    version.is_some_and(|version| version.iter().all(|b| b.is_ascii_digit() || b".td".contains(b)))
}

/// The letters of the options that are Python's own, up to the script, `-c` or `-m`.
fn python_options(arguments: &[OsString]) -> String {
    let (mut letters, mut words) = (String::new(), arguments.iter().map(|word| word.to_string_lossy()));
    while let Some(word) = words.next() {
        let Some(group) = word.strip_prefix('-').filter(|group| !group.starts_with('-')) else { break };
        let (own, rest) = group.split_at(group.find(['c', 'm', 'W', 'X']).unwrap_or(group.len()));
        letters += own;
        if rest.starts_with(['c', 'm']) {
            break;
        }
        if rest.len() == 1 {
            words.next();
        }
    }
    letters
}

/// Whether a program seems to be a launcher, such as a shell, `srun` or `numactl`.
pub(super) fn starts_others(here: &Surroundings, program: &Program) -> bool {
    let imports = || {
        let file = here.view.find(&program.file).ok()?.source().ok()?;
        Some(Image::from_file(file).ok()?.references().ok()?.imports)
    };
    let starts = |name: &str| ["execv", "execl", "posix_spawn"].iter().any(|start| name.starts_with(start));
    imports().is_none_or(|imports| imports.iter().any(|import| starts(&import.name)))
        || program.arguments.iter().take(64).any(|word| locate(here, word).is_some())
}
