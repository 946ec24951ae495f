//! The way by which one job's files reach the user.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statvfs::FsFlags;
use nix::unistd::geteuid;

use super::buffers::Buffers;
use super::flaws::Flaws;
use super::in_place;
use super::job_user::JobUser;
use super::open::{OpenCapture, Staging, Watch};
use super::output::{Output, OutputChoice, OutputDirectory, stays_inside};
use super::places::{self, make_private};
use super::receipt::Receipt;
use super::record::CaptureRecord;
use super::room::AMPLE;
use super::space::total;
use super::temporary::{Temporary, nearest};
use super::terms::Terms;
use super::tree::{open_directory, remove_if_empty};
use super::window::Windows;
use super::working::{self, Working};
use crate::discover::{Identity, Origin};
use crate::problem::{Cause, Control, Diagnostics, Problem, fix};
use crate::process::ProcessError;
use crate::process::{Access, Entry, PathError, View};
use crate::rocm::options::option;
use crate::rocm::{Job, Request, Settings, Tool, is_true, names, room_for_buffers};
use crate::text::for_terminal;

/// What stands for a token in a preview.
const ANY_TOKEN: &str = "XXXXXXXXXXXXXXXX";

/// Where one job's captures go, and how they get there.
pub struct Destination {
    job_user: JobUser,
    tool: Tool,
    max_size: Option<u64>,
    buffers: Buffers,
    results: Route,
    record: CaptureRecord,
    origin: Origin,
    /// The temporary directory as the latest capture had it, to be removed if the job exits after that.
    latest: Option<Arc<Temporary>>,
}

enum Route {
    /// They stay in this directory of the job's.
    InPlace(OsString),
    Delivered(Staged),
}

struct Staged {
    output: OutputDirectory,
    wanted: Output,
    /// The start of the files' names, where the user's spelling of it is an absolute path.
    file_name: Option<PathBuf>,
    /// Whether the job can write the output directory itself.
    is_direct: bool,
    /// The directory of the job's that the user named for staging.
    named: Option<PathBuf>,
    /// Whether the tool reads its output path only once, as rocprof-sys does.
    keeps_path: bool,
    /// The working directory that it has then.
    fixed: Option<PathBuf>,
}

impl Destination {
    /// Chooses the way, or refuses if there is none. Nothing is created.
    pub fn check(
        job: &Job,
        (process, origin): (&Identity, Origin),
        request: &Request,
        output_choice: &OutputChoice,
        terms: &Terms,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Problem> {
        let mut record = CaptureRecord::of(job, process, Some(request));
        (record.keeps_environment, record.is_flat) = (terms.keeps_environment, terms.is_flat);
        let (limit, max_size) = (terms.room_limit.clone(), terms.max_size);
        let job_user =
            JobUser { limit, buffers: room_for_buffers(job, &record.collected), ..JobUser::of(job) };
        if job_user.fingerprint.is_empty() {
            let problem =
                Problem::new(Cause::System, format!("cannot read the pid namespace of pid {}", job_user.pid));
            return Err(if job_user.alive().is_some() {
                problem
            } else {
                job.process().explain(ProcessError::Gone)
            });
        }
        let output = match output_choice {
            OutputChoice::To(output) => Some(output.clone()),
            OutputChoice::Default => Some(Output::new(".")?),
            OutputChoice::InPlace => None,
        };
        let results = match &output {
            Some(output) => Route::Delivered(Staged::check(job, request, output, &job_user, process)?),
            None => Route::InPlace(in_place::path(job, request, diagnostics)),
        };
        if let Route::InPlace(path) = &results {
            in_place::check(job, path.as_ref(), request.tool.output_variable(), &job_user, diagnostics)?;
        }
        let buffers = Buffers::check(job, request, output.as_ref(), &job_user, diagnostics)?;
        if let Route::Delivered(Staged { is_direct: false, named: None, .. }) = results
            && let Buffers::Unknown = buffers
        {
            places::choose(job, view_of(job)?, &job_user, None)?;
        }
        Ok(Self { job_user, tool: request.tool, max_size, buffers, results, record, origin, latest: None })
    }

    /// Where the user wants the results, unless they stay in place.
    pub fn output(&self) -> Option<&Output> {
        match &self.results {
            Route::InPlace(_) => None,
            Route::Delivered(delivery) => Some(&delivery.wanted),
        }
    }

    /// Sets the output variables as an attach would, with placeholders for what is chosen only then.
    pub fn preview(&self, settings: &mut Settings) {
        let temporary = self.buffers.path(ANY_TOKEN);
        let mut working = PathBuf::new();
        if let Route::Delivered(delivery) = &self.results {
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
            Route::InPlace(path) => settings.set(self.tool.output_variable(), path),
            Route::Delivered(delivery) => {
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
        diagnostics: &mut Diagnostics,
    ) -> Result<OpenCapture, Problem> {
        let token = crate::sys::random().map_err(|errno| job.process().explain(errno.into()))?;
        let temporary_path = self.buffers.path(&format!("{token:016x}"));
        let mut temporary = None;
        if let (Some(path), Ok(view)) = (&temporary_path, &job.view) {
            let is_final = matches!(self.buffers, Buffers::In { is_final: true, .. });
            temporary = Some(Arc::new(Temporary::prepare(view, path, &self.job_user, is_final)?));
        }
        let mut record = self.record.clone();
        (record.window_id, record.expected) = (Some(windows.plan.id), windows.plan.expected.clone());
        let mut capture = OpenCapture {
            token,
            job_user: self.job_user.clone(),
            staging: Staging::InPlace(None),
            temporary,
            record,
            receipt: None,
            flaws: Flaws::default(),
            watch: Watch { max_size: self.max_size, ..Watch::default() },
        };
        let unused = |problem: Problem, capture: &OpenCapture| {
            if let (Buffers::Below(_), Some(unused)) = (&self.buffers, &capture.temporary) {
                remove_if_empty(&unused.directory);
            }
            problem
        };
        match capture.buffers(job.files()) {
            Ok(sizes) => capture.watch.earlier = total(&sizes),
            Err(error) => diagnostics
                .warn(Problem::new(Cause::Output, format!("the tool's buffers cannot be measured: {error}"))),
        }
        match &self.results {
            Route::InPlace(path) => {
                capture.staging =
                    Staging::InPlace(job.files().and_then(|view| nearest(view, path.as_ref()).ok()));
            }
            Route::Delivered(delivery) => {
                delivery.begin(job, windows, &self.origin, &mut capture).map_err(|it| unused(it, &capture))?
            }
        }
        if let Err(problem) = capture.reserve() {
            capture.abandon();
            return Err(unused(problem, &capture));
        }
        let working = capture.staging.working().map_or("".as_ref(), |working| working.path.as_path());
        self.point(temporary_path.as_deref(), working, settings);
        if let Route::Delivered(delivery @ Staged { keeps_path: true, .. }) = &mut self.results {
            delivery.fixed = Some(working.into());
        }
        if let Some(path) = temporary_path {
            self.buffers = Buffers::In { path, is_final: true };
        }
        self.latest.clone_from(&capture.temporary);
        Ok(capture)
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

impl Staged {
    fn check(
        job: &Job,
        request: &Request,
        output: &Output,
        job_user: &JobUser,
        process: &Identity,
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
            Temporary::check(view, path, job_user, false)?;
        }
        let directory = OutputDirectory::new(process, output);
        let (keeps_path, mut is_direct) = (request.tool == Tool::RocprofSys, false);
        let fixed = (keeps_path && !request.first).then(|| first_working_directory(job)).transpose()?;
        if let Ok(base) = Entry::directory_at(directory.writable_base()?) {
            directory.check_room(&base)?;
            // Thread trace reads its code objects again in later captures, when this directory may be gone.
            is_direct = !keeps_path
                && can_write(view, &directory, &base)
                && !is_true(request.effective(job, names::THREAD_TRACE));
        }
        Ok(Self { output: directory, wanted: output.clone(), file_name, is_direct, named, keeps_path, fixed })
    }

    /// Makes the working directory and the capture's. The receipt comes before the claim, so that a claim is never
    /// left without a way to it.
    fn begin(
        &self,
        job: &Job,
        windows: &Windows,
        origin: &Origin,
        capture: &mut OpenCapture,
    ) -> Result<(), Problem> {
        let (token, job_user, temporary) = (capture.token, &capture.job_user, capture.temporary.as_deref());
        let parent = self.output.open()?;
        self.output.check_room(&parent)?;
        let held = self.make_working(
            job,
            &parent,
            working::name(&format!("{token:016x}")).as_ref(),
            job_user,
            temporary,
        )?;
        let working = Working { path: held.path.clone(), held: Some(held) };
        let receipt = Receipt::new(token, job_user, (&capture.record, origin), &working, temporary);
        let announce = |path: &Path| {
            let mut early = receipt.clone();
            early.directory = path.into();
            // It is stored again after the attach, and a failure is told then.
            let _ = early.store();
        };
        let window = windows.of(&self.wanted.directory, Some(windows.plan.id));
        let claim = self
            .output
            .claim(&parent, &window, token, &job_user.fingerprint, &announce)
            .inspect_err(|_| {
                working.held.iter().for_each(|unused| _ = remove_if_empty(unused));
                Receipt::remove(token, &job_user.fingerprint);
            })?;
        (capture.staging, capture.receipt) = (Staging::Working(claim, working), Some(receipt));
        Ok(())
    }

    fn make_working(
        &self,
        job: &Job,
        output: &Entry,
        name: &OsStr,
        job_user: &JobUser,
        temporary: Option<&Temporary>,
    ) -> Result<Entry, Problem> {
        let view = view_of(job)?;
        if let Some((above, name)) = self.fixed.as_ref().and_then(|path| path.parent().zip(path.file_name()))
        {
            let base = Temporary::check(view, above, job_user, true)?;
            // The previous capture has left it, empty.
            open_directory(&base, name).iter().for_each(|empty| _ = remove_if_empty(empty));
            return make_private(&base, name, &job_user.credentials)
                .map_err(|errno| places::unmade(job_user.pid, above, errno));
        }
        // The output directory may have been replaced or closed since it was checked.
        if self.is_direct
            && view.leads_to(&output.path, output)
            && let Ok(working) = make_private(output, name, &job_user.credentials)
        {
            return Ok(working);
        }
        let make = |base: &Entry| {
            make_private(base, name, &job_user.credentials)
                .map_err(|errno| places::unmade(job_user.pid, &base.path, errno))
        };
        if let Some(path) = &self.named {
            return make(&Temporary::check(view, path, job_user, false)?);
        }
        let Some(Temporary { directory: usual, .. }) = temporary.filter(|it| it.is_ours()) else {
            return make(&places::choose(job, view, job_user, None)?);
        };
        let left = job_user.room(usual);
        if left < AMPLE
            && let Ok(other) = places::choose(job, view, job_user, None)
            && other.stat.st_dev != usual.stat.st_dev
            && job_user.room(&other) > left
        {
            return make(&other);
        }
        make(usual)
    }
}

/// The working directory of a job's first capture with rocprof-sys.
fn first_working_directory(job: &Job) -> Result<PathBuf, Problem> {
    let path = Path::new(job.environment.get(names::SYSTEMS_OUTPUT_PATH).unwrap_or_default());
    path.ancestors().find(|above| working::is_named_so(above)).map(Into::into).ok_or_else(|| {
        Problem::new(Cause::Output, format!("the results of pid {} cannot be delivered", job.process().pid()))
            .detail(format!("rocprof-sys keeps the output path of its first attach, {}.", for_terminal(path)))
            .fix("attach as `rocprof-sys-attach` again, which leaves them there.")
    })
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
    let message = format!("the output file name {} leads out of the output directory", for_terminal(name));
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
