//! Chooses the temporary directory of a first attach, and finds that of a later one.

use std::path::{Path, PathBuf};

use super::job_user::JobUser;
use super::output::{Output, resolved};
use super::places;
use super::temporary::{self, Temporary};
use crate::problem::{Diagnostics, Problem};
use crate::process::Entry;
use crate::rocm::{Job, Request, Tool, names};
use crate::text::for_terminal;

/// Where the tool keeps its buffers, as the job spells it.
pub enum Buffers {
    /// It has none, or we cannot know.
    Unknown,
    /// In a directory that the first attach will make in this one.
    Below(PathBuf),
    /// In this directory. It is final once the job has had an attach.
    In { path: PathBuf, is_final: bool },
}

impl Buffers {
    /// Refuses a directory that the job could not use. Nothing is created.
    pub fn check(
        job: &Job,
        request: &Request,
        output: Option<&Output>,
        job_user: &JobUser,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Problem> {
        let named = request.settings.get(names::TMPDIR).filter(|path| !path.is_empty()).map(Path::new);
        let own = job.environment.filled(names::TMPDIR).map(Path::new);
        let path = if request.first {
            // One of ours is that of the job's parent, or of an attach that failed before the tool started.
            named.or(own.filter(|path| !temporary::is_ours(path)))
        } else {
            own
        };
        if request.tool != Tool::Rocprofv3 {
            return Ok(Self::Unknown);
        }
        if named.is_some() && named != path {
            let place = path.map_or("its working directory".into(), for_terminal);
            diagnostics.note(format!("the tool's buffers stay in {place}, as the first attach chose"));
        }
        let is_final = !request.first;
        let Ok(view) = &job.view else {
            return Ok(path.map_or(Self::Unknown, |path| Self::In { path: path.into(), is_final }));
        };
        if let Some(path) = path {
            Temporary::check(view, &view.absolute(path), job_user, is_final)?;
            return Ok(Self::In { path: view.absolute(path), is_final });
        }
        if is_final {
            // The first attach named none, so it is the directory in which the job worked then.
            if let Err(problem) = Temporary::check(view, &view.absolute("."), job_user, true) {
                diagnostics.guess(problem)?;
                return Ok(Self::Unknown);
            }
            return Ok(Self::In { path: view.absolute("."), is_final });
        }
        let mut avoid = output.map(|output| resolved(&output.directory));
        avoid.take_if(|path| !Entry::directory_at(path).is_ok_and(|ours| view.leads_to(path, &ours)));
        Ok(Self::Below(places::choose(job, view, job_user, avoid.as_deref())?.path))
    }

    /// Its path. One that has yet to be made is named after `token`.
    pub fn path(&self, token: &str) -> Option<PathBuf> {
        match self {
            Self::Unknown => None,
            Self::Below(base) => Some(base.join(temporary::name(token))),
            Self::In { path, .. } => Some(path.clone()),
        }
    }
}
