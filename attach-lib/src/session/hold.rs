//! The time between an attach and its detach: a group sleeps, and watches what its captures write.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::attached::Stage;
use super::event::Event;
use super::group::{Group, Member};
use super::sleep::{WatchInterval, sleep};
use crate::delivery::overruns;
use crate::discover::Identity;
use crate::process::Process;

impl Group {
    /// Sleeps until the time has come, no process is left, or one of `wake` is readable, whose index it
    /// gives. The results of a process that exits meanwhile are delivered at once.
    ///
    /// If a capture reaches its size limit, would no longer fit on a disk, or costs its job too much memory,
    /// all are ended and delivered, and the sleep ends too.
    pub fn hold(
        &mut self,
        until: Option<Instant>,
        wake: &[BorrowedFd<'_>],
        mut report: impl FnMut(Option<&Identity>, Event),
    ) -> Option<usize> {
        let mut interval = WatchInterval::new();
        while self.processes().next().is_some() && until.is_none_or(|until| until > Instant::now()) {
            let attached: Vec<_> = self.members.iter().filter_map(Member::attached_process).collect();
            let look = if attached.is_empty() { None } else { Some(interval.next) };
            if let Some(index) = sleep(&attached, [until, look].into_iter().flatten().min(), wake) {
                return Some(index);
            }
            let has_exited = |member: &mut Member| member.attached_process().is_some_and(|it| !it.is_alive());
            let exited = self.members.extract_if(.., has_exited).collect();
            self.with(exited).detach(&mut report);
            let is_over = until.is_some_and(|until| until <= Instant::now());
            if !is_over && interval.next <= Instant::now() && self.end_overruns(&mut interval, &mut report) {
                break;
            }
        }
        None
    }

    /// Watches the open sessions of a group that was taken over, as [`Self::hold`] does, until all have ended.
    /// It delivers none. `begun` is called once it needs nothing more of the selection.
    #[doc(hidden)]
    pub fn watch(mut self, begun: impl FnOnce()) {
        let (workers, mut interval) = (self.members.len(), WatchInterval::new());
        let watched = |Member { who, stage }| match stage {
            Stage::Attached(it) => {
                Some(Member { stage: Stage::Attached(it.into_watched(&who, &self.terms, workers)?), who })
            }
            _ => None,
        };
        self.members = std::mem::take(&mut self.members).into_iter().filter_map(watched).collect();
        begun();
        while !self.members.is_empty() {
            sleep(
                &Vec::from_iter(self.members.iter().filter_map(Member::attached_process)),
                Some(interval.next),
                &[],
            );
            self.members.retain(
                |member| matches!(&member.stage, Stage::Attached(it) | Stage::Stuck(it) if !it.is_over()),
            );
            self.retry(|_, _| {});
            self.end_overruns(&mut interval, &mut |_, _| {});
        }
    }

    /// Looks at every open capture. If one must end, ends all, so that their windows agree, and says so.
    fn end_overruns(
        &mut self,
        interval: &mut WatchInterval,
        report: &mut dyn FnMut(Option<&Identity>, Event),
    ) -> bool {
        let start = Instant::now();
        let (mut open, mut usages, mut own) = (Vec::new(), Vec::new(), Vec::new());
        for Member { who, stage } in &mut self.members {
            if let Stage::Attached(attached) = stage
                && let Some(usage) = attached.usage()
            {
                open.push((&*who, attached));
                own.push(usage.map(|usage| usages.push(usage)).err());
            }
        }
        interval.looked(start, usages.iter().any(|usage| usage.growth > 0));
        let mut shared = overruns(&usages).into_iter();
        let overruns: Vec<_> = own.into_iter().map(|own| own.or_else(|| shared.next().flatten())).collect();
        let Some(first) = overruns.iter().position(Option::is_some) else { return false };
        let note = format!("the capture was ended early, together with that of pid {}", open[first].0.pid);
        for ((identity, attached), overrun) in open.into_iter().zip(overruns) {
            let event = match overrun {
                Some(overrun) => attached.overrun(overrun).map(Event::Warning),
                None => Some(Event::Note(note.clone())),
            };
            if let Some(event) = event {
                report(Some(identity), event);
            }
        }
        self.detach(report);
        true
    }
}

impl Member {
    fn attached_process(&self) -> Option<&Process> {
        match &self.stage {
            Stage::Attached(attached) => Some(attached.job()?.process()),
            _ => None,
        }
    }
}
