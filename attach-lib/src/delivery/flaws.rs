//! What has gone wrong with a capture, which its files may not show. The job remembers it for a later `stop`.

use super::job_user::JobUser;
use crate::rocm::region::Word;

/// The flaws of one capture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flaws {
    /// A disk that the job wrote was full.
    pub disk_was_full: bool,
    /// The working directory was removed under the job.
    pub was_removed: bool,
    /// The job began to exit before we had the files.
    pub met_the_exit: bool,
    /// A file was found cut.
    pub was_cut: bool,
    /// A watcher has ended the window at the size that the user allowed.
    pub reached_max_size: bool,
    /// A watcher has ended it before a disk or the job's memory ran out.
    pub lacked_room: bool,
}

impl Flaws {
    fn bits(self) -> u64 {
        let flags = [
            self.disk_was_full,
            self.was_removed,
            self.met_the_exit,
            self.was_cut,
            self.reached_max_size,
            self.lacked_room,
        ];
        flags.into_iter().zip(0..).map(|(flag, bit)| u64::from(flag) << bit).sum()
    }

    fn from_bits(bits: u64) -> Self {
        let [disk_was_full, was_removed, met_the_exit, was_cut, reached_max_size, lacked_room] =
            [0, 1, 2, 3, 4, 5].map(|bit| bits >> bit & 1 == 1);
        Self { disk_was_full, was_removed, met_the_exit, was_cut, reached_max_size, lacked_room }
    }

    /// These and those.
    pub fn and(self, other: Self) -> Self {
        Self::from_bits(self.bits() | other.bits())
    }

    /// Those that the job remembers of the capture that has this token.
    pub fn recall(job_user: &JobUser, token: u64) -> Self {
        let region = job_user.region().filter(|(_, region)| region.get(Word::FlawedToken) == token);
        Self::from_bits(region.map_or(0, |(_, region)| region.get(Word::Flaws)))
    }

    /// Has the job remember them.
    pub fn remember(self, job_user: &JobUser, token: u64) {
        if self != Self::default()
            && let Some((process, region)) = job_user.region()
        {
            // This fails only for a job that has exited, whose capture is never whole to a later `stop`.
            let _ = region.write(process, Word::FlawedToken, [token, self.bits()]);
        }
    }
}
