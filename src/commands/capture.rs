//! `rocattach --pid N`: check, attach, hold, detach, and as often again as asked.

use std::time::Instant;

use super::start::{wait_for_start, with_checked};
use crate::args::CaptureArgs;
use crate::exit::Exit;
use crate::fleet::Orders;
use crate::keyboard::enter_works;

pub fn run(args: &CaptureArgs) -> Exit {
    let (duration, interval) = (args.duration(), args.interval.unwrap_or_default());
    let enter = duration.is_none() && enter_works();
    let until = match duration {
        Some(duration) => format!("for {}.", humantime::format_duration(duration)),
        None => format!("until {}.", if enter { "Enter or Ctrl-C" } else { "SIGINT or SIGTERM" }),
    };
    let length = duration.map(|duration| (duration + interval).saturating_mul(args.cycles));
    let orders = Orders { enter, holding: Some(until.clone()), length, ..Orders::default() };
    with_checked("attach", &args.start, args.attach_duration_msec, orders, |mut runner, context| {
        // From a start time on, windows follow the clock, so that they agree with other nodes'.
        let mut scheduled = wait_for_start(&mut runner, &args.start, context);
        for cycle in 1..=args.cycles {
            if runner.is_empty() || context.interrupts.must_finish() {
                break;
            }
            runner.attach();
            if runner.is_empty() {
                break;
            }
            let count =
                if args.cycles > 1 { format!(" (cycle {cycle} of {})", args.cycles) } else { String::new() };
            context.status(&format!("Attached to {}{count}. Capturing {until}", runner.name()));
            if let (Some(uplink), 1) = (context.uplink, cycle) {
                uplink.attached(runner.pids().len());
            }

            let now = Instant::now();
            let end = duration.map(|duration| {
                scheduled.map(|start| start + duration).filter(|end| *end > now).unwrap_or(now + duration)
            });
            runner.hold(end, enter);
            runner.detach();

            scheduled = scheduled.and(end).map(|end| end + interval);
            if cycle < args.cycles && !runner.is_empty() && !interval.is_zero() {
                runner.pause(scheduled.unwrap_or_else(|| Instant::now() + interval), "next cycle");
            }
        }
        runner.finish()
    })
}
