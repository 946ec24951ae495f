//! `rocattach --pid N`: check, attach, hold, detach, and as often again as asked.

use std::time::Instant;

use super::start::{wait_for_start, with_checked_crew};
use crate::args::CaptureArgs;
use crate::cluster::Orders;
use crate::console;
use crate::exit::Exit;
use crate::hold::{Hold, enter_works};
use crate::render::seconds;

pub fn run(args: &CaptureArgs) -> Exit {
    let (duration, interval) = (args.duration(), args.interval.unwrap_or_default());
    let enter = duration.is_none() && enter_works();
    let until = match duration {
        Some(duration) => format!("for {}.", humantime::format_duration(duration)),
        None => format!("until {}.", if enter { "Enter or Ctrl-C" } else { "SIGINT or SIGTERM" }),
    };
    let length = duration.map(|duration| (duration + interval).saturating_mul(args.cycles));
    let orders = Orders { enter, holding: Some(until.clone()), length, ..Orders::default() };
    with_checked_crew("attach", &args.start, args.attach_duration_msec, orders, |mut crew, context| {
        // From a start time on, windows follow the clock, so that they agree with other nodes'.
        let mut scheduled = wait_for_start(&mut crew, &args.start, context);
        for cycle in 1..=args.cycles {
            if crew.is_empty() || context.interrupts.must_finish() {
                break;
            }
            crew.attach();
            if crew.is_empty() {
                break;
            }
            let count =
                if args.cycles > 1 { format!(" (cycle {cycle} of {})", args.cycles) } else { String::new() };
            context.status(&format!("Attached to {}{count}. Capturing {until}", crew.name()));
            context.uplink.filter(|_| cycle == 1).inspect(|uplink| uplink.attached(crew.active().count()));

            let now = Instant::now();
            let end = duration.map(|duration| {
                scheduled.map(|start| start + duration).filter(|end| *end > now).unwrap_or(now + duration)
            });
            crew.hold(end, enter);
            crew.detach();

            scheduled = scheduled.and(end).map(|end| end + interval);
            if cycle < args.cycles && !crew.is_empty() && !interval.is_zero() {
                let pause = Hold {
                    until: Some(scheduled.unwrap_or_else(|| Instant::now() + interval)),
                    enter: false,
                    processes: &[],
                };
                console::with_progress(
                    |elapsed| format!("next cycle in {}", seconds(interval.saturating_sub(elapsed))),
                    || pause.wait(context.interrupts),
                );
            }
        }
        crew.finish(false)
    })
}
