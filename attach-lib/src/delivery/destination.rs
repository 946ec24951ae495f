//! The way by which one job's files reach the user.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statvfs::FsFlags;
use nix::unistd::geteuid;

use super::buffers::Buffers;
use super::in_place;
use super::label::Label;
use super::output::{Output, OutputDirectory, Route, stays_inside};
use super::pending::{Pending, Way};
use super::places::{self, AMPLE, make_private};
use super::room::room;
use super::temporary::{Temporary, nearest};
use super::tree::remove_if_empty;
use super::window::Windows;
use super::working::{self, Working};
use super::writer::Writer;
use crate::problem::{Cause, Control, Diagnostics, Problem, fix};
use crate::process::{Access, Entry, PathError, View};
use crate::rocm::options::option;
use crate::rocm::{Job, Request, Settings, Tool, is_true, names};
use crate::text::shown;

/// What stands for a token in a preview.
const ANY_TOKEN: &str = "XXXXXXXXXXXXXXXX";

/// Where one job's captures go, and how they get there.
pub struct Destination {
    writer: Writer,
    tool: Tool,
    max_size: Option<u64>,
    buffers: Buffers,
    results: Results,
    label: Label,
    /// The temporary directory as the latest capture had it, to be removed if the job exits after that.
    latest: Option<Arc<Temporary>>,
}

enum Results {
    /// They stay in this directory of the job's.
    InPlace(OsString),
    Delivered(Delivery),
}

struct Delivery {
    output: OutputDirectory,
    wanted: Output,
    /// The start of the files' names, where the user's spelling of it is an absolute path.
    file_name: Option<PathBuf>,
    /// Whether the job can write the output directory itself.
    is_direct: bool,
    /// The directory of the job's that the user named for staging.
    named: Option<PathBuf>,
}

impl Destination {
    /// Chooses the way, or refuses if there is none. Nothing is created.
    pub fn check(
        job: &Job,
        request: &Request,
        route: &Route,
        max_size: Option<u64>,
        place: &str,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Problem> {
        let writer = Writer::of(job);
        let output = match route {
            Route::To(output) => Some(output.clone()),
            Route::Default => Some(Output::new(".")?),
            Route::InPlace => None,
        };
        let results = match &output {
            Some(output) => Results::Delivered(Delivery::check(job, request, output, &writer, place)?),
            None => Results::InPlace(in_place::path(job, request)),
        };
        if let Results::InPlace(path) = &results {
            in_place::check(job, path.as_ref(), request.tool.output_variable(), &writer, diagnostics)?;
        }
        let buffers = Buffers::check(job, request, output.as_ref(), &writer, diagnostics)?;
        if let Results::Delivered(Delivery { is_direct: false, named: None, .. }) = results
            && let Buffers::Unknown = buffers
        {
            places::choose(job, view_of(job)?, &writer, None)?;
        }
        let label = Label::of(job, Some(request));
        Ok(Self { writer, tool: request.tool, max_size, buffers, results, label, latest: None })
    }

    /// The job, as delivery knows it.
    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    /// Where the user wants the results, unless they stay in place.
    pub fn output(&self) -> Option<&Output> {
        match &self.results {
            Results::InPlace(_) => None,
            Results::Delivered(delivery) => Some(&delivery.wanted),
        }
    }

    /// Sets the output variables as an attach would, with placeholders for what is chosen only then.
    pub fn preview(&self, settings: &mut Settings) {
        let temporary = self.buffers.path(ANY_TOKEN);
        let mut working = PathBuf::new();
        if let Results::Delivered(delivery) = &self.results {
            let staging =
                delivery.named.as_ref().or(temporary.as_ref()).map_or("/tmp".as_ref(), PathBuf::as_path);
            let base = if delivery.is_direct { &delivery.output.path } else { staging };
            working = base.join(working::name(ANY_TOKEN));
        }
        self.point(temporary.as_deref(), &working, settings);
    }

    fn point(&self, temporary: Option<&Path>, working: &Path, settings: &mut Settings) {
        match temporary {
            Some(path) => settings.set(names::TMPDIR, path),
            None => drop(settings.take(names::TMPDIR)),
        }
        match &self.results {
            Results::InPlace(path) => settings.set(self.tool.output_variable(), path),
            Results::Delivered(delivery) => {
                let path: PathBuf = working.join(&delivery.wanted.pattern).components().collect();
                settings.set(self.tool.output_variable(), path);
                if let Some(name) = &delivery.file_name {
                    settings.set(names::OUTPUT_FILE_NAME, name);
                }
            }
        }
    }

    /// Checks and makes the directories of one capture, and points the settings at them.
    pub fn begin(
        &mut self,
        job: &Job,
        windows: &Windows,
        settings: &mut Settings,
    ) -> Result<Pending, Problem> {
        let token = crate::sys::random().map_err(|errno| job.process().explain(errno.into()))?;
        let temporary_path = self.buffers.path(&format!("{token:016x}"));
        let mut temporary = None;
        if let (Some(path), Ok(view)) = (&temporary_path, &job.view) {
            let is_final = matches!(self.buffers, Buffers::In { is_final: true, .. });
            temporary = Some(Arc::new(Temporary::prepare(view, path, &self.writer, is_final)?));
        }
        let way = match &self.results {
            Results::InPlace(path) => {
                Ok(Way::InPlace(job.view.as_ref().ok().and_then(|view| nearest(view, path.as_ref()).ok())))
            }
            Results::Delivered(delivery) => {
                delivery.begin(job, windows, token, &self.writer, temporary.as_deref())
            }
        };
        if let (Err(_), Buffers::Below(_), Some(unused)) = (&way, &self.buffers, &temporary) {
            remove_if_empty(&unused.directory);
        }
        let way = way?;
        self.point(temporary_path.as_deref(), way.working_path().unwrap_or("".as_ref()), settings);
        if let Some(path) = temporary_path {
            self.buffers = Buffers::In { path, is_final: true };
        }
        self.latest.clone_from(&temporary);
        let mut pending = Pending::new(token, self.writer.clone(), way, temporary, self.label.clone());
        pending.begin_watch(job, self.max_size);
        Ok(pending)
    }
}

/// The job's view. Without it, no path that we could send is known to be one that the job has.
fn view_of(job: &Job) -> Result<&View, Problem> {
    job.view.as_ref().map_err(|problem| {
        let message = format!("no place for the results of pid {} can be found", job.process().pid());
        Problem::new(Cause::Output, message)
            .details(problem.details.iter().cloned())
            .fix("run rocattach as the job's user, or inside its container.")
    })
}

impl Delivery {
    fn check(
        job: &Job,
        request: &Request,
        output: &Output,
        writer: &Writer,
        place: &str,
    ) -> Result<Self, Problem> {
        let file_name = check_file_name(request.effective(job, names::OUTPUT_FILE_NAME), output)?;
        let view = view_of(job)?;
        let named = request
            .settings
            .get(names::TMPDIR)
            .filter(|path| !path.is_empty())
            .map(|path| view.absolute(path));
        // At a first attach it is the temporary directory too, and is checked as that.
        if let Some(path) = &named
            && (!request.first || request.tool != Tool::Rocprofv3)
        {
            Temporary::check(view, path, writer, false)?;
        }
        let directory = OutputDirectory::new(writer.pid, output, place);
        let mut is_direct = false;
        if let Ok(base) = Entry::directory_at(directory.writable_base()?) {
            directory.check_room(&base)?;
            // Thread trace reads its code objects again in later captures, when this directory may be gone.
            is_direct =
                can_write(view, &directory, &base) && !is_true(request.effective(job, names::THREAD_TRACE));
        }
        Ok(Self { output: directory, wanted: output.clone(), file_name, is_direct, named })
    }

    fn begin(
        &self,
        job: &Job,
        windows: &Windows,
        token: u64,
        writer: &Writer,
        temporary: Option<&Temporary>,
    ) -> Result<Way, Problem> {
        let parent = self.output.open()?;
        self.output.check_room(&parent)?;
        let claim =
            self.output.claim(&parent, &windows.of(&self.wanted.directory), token, &writer.fingerprint)?;
        let name = working::name(&format!("{token:016x}"));
        let working = self.make_working(job, &parent, name.as_ref(), writer, temporary);
        let held = working.inspect_err(|_| claim.release())?;
        Ok(Way::Working(claim, Working { path: held.path.clone(), held: Some(held) }))
    }

    fn make_working(
        &self,
        job: &Job,
        output: &Entry,
        name: &OsStr,
        writer: &Writer,
        temporary: Option<&Temporary>,
    ) -> Result<Entry, Problem> {
        let view = view_of(job)?;
        // The output directory may have been replaced or closed since it was checked.
        if self.is_direct
            && view.leads_to(&output.path, output)
            && let Ok(working) = make_private(output, name, &writer.user)
        {
            return Ok(working);
        }
        let make = |base: &Entry| {
            make_private(base, name, &writer.user)
                .map_err(|errno| places::unmade(writer.pid, &base.path, errno))
        };
        if let Some(path) = &self.named {
            return make(&Temporary::check(view, path, writer, false)?);
        }
        let Some(Temporary { directory: usual, .. }) = temporary.filter(|it| it.is_ours()) else {
            return make(&places::choose(job, view, writer, None)?);
        };
        let left = room(usual, Some(writer));
        if left < AMPLE
            && let Ok(other) = places::choose(job, view, writer, None)
            && other.stat.st_dev != usual.stat.st_dev
            && room(&other, Some(writer)) > left
        {
            return make(&other);
        }
        make(usual)
    }
}

/// Refuses a name for the files that leads out of a capture. Gives an absolute one's relative spelling.
fn check_file_name(name: Option<&OsStr>, output: &Output) -> Result<Option<PathBuf>, Problem> {
    let Some(name) = name.map(Path::new).filter(|name| !stays_inside(name)) else { return Ok(None) };
    if name.is_absolute()
        && let Some(rest) = output.relative(name)
        && rest.file_name().is_some()
        && stays_inside(rest)
    {
        return Ok(Some(rest.into()));
    }
    let message = format!("the output file name {} leads out of the output directory", shown(name));
    let fix = fix![
        "give the directory to ",
        Control::OutputDirectory,
        ", and only a name to ",
        option("output-file"),
        "."
    ];
    Err(Problem::new(Cause::Settings, message).fix(fix))
}

/// Whether the job sees the user's directory under the same path, and could write a capture in it.
/// `base` is the deepest directory of that path that exists.
fn can_write(view: &View, output: &OutputDirectory, base: &Entry) -> bool {
    let Ok(theirs) = view.find(&base.path) else { return false };
    let unmade = output.path.strip_prefix(&base.path).ok().and_then(|rest| rest.iter().next());
    theirs.id() == base.id()
        && unmade.is_none_or(|name| matches!(view.find(base.path.join(name)), Err(PathError::Missing)))
        && !names::has_placeholder(&output.path)
        && !theirs.is_mounted(FsFlags::ST_RDONLY)
        && view.allows(Access::Search, &theirs) == Some(true)
        && view.user.allow(Access::Create, output.owner.uid, output.owner.gid, 0o700)
        // Only root can hand another user's files over afterwards.
        && (view.user.uid == output.owner.uid || (view.user.uid == 0 && geteuid().is_root()))
}
