//! Starts this program in a pod: in the job's container where that will do, or else in an ephemeral one.

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use attach_lib::internal::LEAST;
use attach_lib::internal::text::quoted;
use attach_lib::{Cause, Problem};
use serde_json::json;

use super::kubectl::Kubectl;
use super::limits::Unused;
use super::objects::Pod;
use super::program::Program;
use super::spec::{HELPER, Helper, JobContainer, User};
use crate::fleet::link::{Link, Pipes, read_line};

const SCRIPT: &str = include_str!("start.sh");
/// Its whole name, since CRI-O may refuse a short one.
const IMAGE: &str = "docker.io/library/busybox";
/// How long the upload of this program may take, and the pull of an image.
const LONGEST_STEP: Duration = Duration::from_secs(300);
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// This program, running in a pod.
pub struct Entered {
    pub link: Link,
    pub pipes: Pipes,
    /// The ephemeral container that it is in, if any.
    pub helper: Option<String>,
}

enum Tried {
    Runs(Box<(Link, Pipes)>),
    /// The job runs as this other user.
    User(User),
    /// The container lacks a shell, its tools, or a place for this program.
    Unfit,
}

pub struct Entrance<'a> {
    pub kubectl: &'a Kubectl<'a>,
    pub target: &'a JobContainer<'a>,
    pub program: &'a Program,
    /// The image that the user has named.
    pub image: Option<&'a str>,
}

fn is_running(helper: &Helper<'_>) -> bool {
    helper.state.running.is_some()
}

impl Entrance<'_> {
    pub fn enter(&self) -> Result<Entered, Problem> {
        // Results may wait in the one that was used last.
        let helpers = self.target.pod.helpers(self.target.container());
        let usable =
            |helper: &&Helper<'_>| is_running(helper) && self.image.is_none_or(|it| it == helper.image);
        let mut helper = helpers.iter().find(usable).map(|helper| helper.name.to_owned());
        // At most the job's container, one that finds out the job's user, and one of that user.
        for _ in 0..3 {
            let user = match self.try_in(helper.as_deref())? {
                Tried::Runs(runs) => return Ok(Entered { link: runs.0, pipes: runs.1, helper }),
                Tried::User(user) => user,
                Tried::Unfit if helper.is_none() => self.target.likely_user(),
                Tried::Unfit => break,
            };
            helper = Some(self.helper_of(user, &helpers)?);
        }
        let message =
            format!("cannot run in ephemeral container {} of pod {}", helper.unwrap_or_default(), self.pod());
        Err(Problem::new(Cause::Unsupported, message)
            .detail("It needs sh, head, mkdir, chmod, rm and du, and a /tmp that any user can write.")
            .fix("name an image that has them, such as a copy of busybox, with --image."))
    }

    fn pod(&self) -> &str {
        self.target.pod.name()
    }

    /// The places for this program, each with the kilobytes that it may hold then, or -1.
    fn places(&self, in_ephemeral_container: bool) -> Vec<String> {
        let limits = self.target.limits();
        let mut places = if in_ephemeral_container { vec![Path::new("/tmp")] } else { limits.places() };
        let room = |place: &Path| {
            limits.room(if in_ephemeral_container { None } else { limits.volume_of(place) }, &Unused)
        };
        places.sort_by_key(|place| room(place) != u64::MAX);
        let most = |place| match room(place) {
            u64::MAX => "-1".into(),
            room => (room.saturating_sub(LEAST) >> 10).to_string(),
        };
        places.into_iter().flat_map(|place| [place.to_string_lossy().into(), most(place)]).collect()
    }

    fn try_in(&self, helper: Option<&str>) -> Result<Tried, Problem> {
        let mode = match helper {
            Some(_) => "beside",
            None if self.target.may_trace_all() => "capable",
            None => "inside",
        };
        let kilobytes = self.program.bytes().div_ceil(1024).to_string();
        let name = format!("rocattach-program-{:016x}", RandomState::new().hash_one(0));
        let files = self.program.files.iter().map(|(name, content)| format!("{name}:{} ", content.len()));
        let (files, places) = (files.collect::<String>(), self.places(helper.is_some()));
        let container = helper.unwrap_or(self.target.container());
        let mut arguments =
            vec!["exec", "--stdin", self.pod(), "--container", container, "--", "sh", "-c", SCRIPT];
        arguments.extend(["sh", self.target.id(), mode, &kilobytes, &name, &files, &self.program.command]);
        arguments.extend(places.iter().map(String::as_str));

        let (link, mut pipes) = self.kubectl.start(&arguments)?;
        let answer = link.bounded(LONGEST_STEP, self.kubectl.interrupts, || self.upload(&mut pipes));
        match answer.as_deref().unwrap_or_default().split(' ').collect::<Vec<_>>()[..] {
            ["next"] => return Ok(Tried::Runs(Box::new((link, pipes)))),
            ["unfit"] => return Ok(Tried::Unfit),
            ["user", uid, gid] => {
                if let (Ok(uid), Ok(gid)) = (uid.parse(), gid.parse()) {
                    return Ok(Tried::User((uid, gid)));
                }
            }
            _ => {}
        }
        drop(pipes);
        let complaints = link.end().unwrap_or_else(|complaints| complaints);
        if complaints.iter().any(|line| line.contains("executable file") && line.contains("not found")) {
            return Ok(Tried::Unfit);
        }
        Err(self.kubectl.explain(&format!("run in pod {}", self.pod()), complaints))
    }

    /// Sends each file as the script asks for it, and gives the script's last word.
    fn upload(&self, pipes: &mut Pipes) -> Option<String> {
        let mut files = self.program.files.iter();
        loop {
            let line = read_line(&mut pipes.from)?;
            let Some(word) = line.strip_prefix("rocattach-") else { continue };
            match (word, files.next()) {
                ("next", Some((_, content))) => pipes.to.write_all(content).ok()?,
                _ => return Some(word.into()),
            }
        }
    }

    /// A running ephemeral container of `user`. One is added only if none will do, since none can be removed.
    fn helper_of(&self, user: User, helpers: &[Helper<'_>]) -> Result<String, Problem> {
        let (pod, image) = (self.pod(), self.image.unwrap_or(IMAGE));
        let will_do = |helper: &&Helper<'_>| {
            let has_the_image = helper.image == image || (self.image.is_none() && is_running(helper));
            helper.user == Some(user) && has_the_image && helper.state.terminated.is_none()
        };
        if let Some(helper) = helpers.iter().find(will_do) {
            return self.once_running(helper.name.into());
        }
        if self.target.limits().room(None, &Unused) < self.program.bytes() + LEAST {
            let message = format!("the limit of pod {pod} on ephemeral-storage leaves no room for rocattach");
            return Err(Problem::new(Cause::Output, message)
                .detail("Passing it would get the pod evicted.")
                .fix("run rocattach on the pod's node, or give the pod a higher limit."));
        }
        let name = format!("{HELPER}{:08x}", RandomState::new().hash_one(0) as u32);
        let custom = json!({"securityContext": self.target.security_context(user)}).to_string();
        let (image, beside) = (format!("--image={image}"), self.target.container());
        let mut arguments = vec!["debug", pod, "--quiet", "--container", &name, "--target", beside, &image];
        arguments.extend(["--image-pull-policy=IfNotPresent", "--profile=baseline", "--custom=/dev/stdin"]);
        arguments.extend(["--", "sleep", "2147483647"]);
        self.kubectl.call(&format!("add an ephemeral container to pod {pod}"), &arguments, &custom)?;
        self.once_running(name)
    }

    fn once_running(&self, name: String) -> Result<String, Problem> {
        let (start, pod) = (Instant::now(), self.pod());
        loop {
            let now: Pod = self.kubectl.get(&format!("get pod {pod}"), &["pod", pod])?;
            let helpers = now.helpers(self.target.container());
            let Some(helper) = helpers.iter().find(|helper| helper.name == name) else {
                return Err(
                    Problem::new(Cause::Gone, format!("pod {pod} has been replaced")).fix("try again.")
                );
            };
            if is_running(helper) {
                return Ok(name);
            }
            let why = helper.state.why();
            let reason = why.reason.as_str();
            if !matches!(reason, "" | "ContainerCreating" | "PodInitializing")
                || start.elapsed() > LONGEST_STEP
            {
                let (image, is_pull) = (quoted(helper.image), reason.contains("Image"));
                let verb = if is_pull { "pull" } else { "start" };
                return Err(Problem::new(
                    Cause::System,
                    format!("pod {pod} cannot {verb} the image {image}"),
                )
                .detail(format!("{reason}: {}", why.message))
                .fix("name a copy of busybox that the cluster can pull with --image."));
            }
            std::thread::sleep(BETWEEN_LOOKS.max(start.elapsed() / 10));
        }
    }
}
