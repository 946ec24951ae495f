//! Reads values as people type them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jiff::{Timestamp, ZonedDateTime, civil};

/// The heading in the help for the arguments that select processes.
pub const PROCESSES: &str = "Which processes";

const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
/// How far in the past a start time may be: a launcher needs time to start us on every node.
const LATENESS: Duration = Duration::from_secs(60);

/// The pids in one argument.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Pids(pub Vec<i32>);

/// How often to capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Cycles {
    Count(u32),
    Forever,
}

pub fn cycles(text: &str) -> Result<Cycles, String> {
    let text = text.trim().to_lowercase();
    match (text.as_str(), text.parse()) {
        ("forever" | "inf" | "infinite" | "infinity", _) => Ok(Cycles::Forever),
        (_, Ok(count @ 1..=1_000_000)) => Ok(Cycles::Count(count)),
        _ => Err("write a number from 1 to 1000000, or `forever`".into()),
    }
}

pub fn count(text: &str) -> Result<u32, String> {
    text.trim().parse().ok().filter(|count| *count > 0).ok_or_else(|| "write a whole number above 0".into())
}

/// The pids of several arguments, each once.
pub fn distinct(lists: &[Pids]) -> Vec<i32> {
    let mut seen = std::collections::HashSet::new();
    lists.iter().flat_map(|list| &list.0).copied().filter(|pid| seen.insert(*pid)).collect()
}

pub fn pid(text: &str) -> Result<i32, String> {
    let number = text.trim().parse().ok().filter(|pid| *pid > 0);
    number.ok_or_else(|| "a pid is a whole number above 0; `rocattach list` shows them".into())
}

pub fn pids(text: &str) -> Result<Pids, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let pids = words.map(pid).collect::<Result<Vec<_>, _>>()?;
    if pids.is_empty() && !text.contains(',') { Err("no pid is given".into()) } else { Ok(Pids(pids)) }
}

pub fn named(text: &str) -> Result<String, String> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or_else(|| "no name is given".into())
}

/// `NAME=VALUE`.
pub fn variable(text: OsString) -> Result<(OsString, OsString), String> {
    let mut parts = text.as_bytes().splitn(2, |b| *b == b'=');
    match (parts.next().map(<[u8]>::trim_ascii), parts.next()) {
        (Some(name @ [_, ..]), Some(value)) => {
            Ok((OsStr::from_bytes(name).into(), OsStr::from_bytes(value).into()))
        }
        _ => Err("write NAME=VALUE".into()),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    match humantime::parse_duration(&text) {
        Ok(duration) if duration <= YEAR => Ok(duration),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => Err("the longest time is a year".into()),
        Err(_) if text.parse::<f64>().is_ok_and(|number| number.is_finite() && number > 0.0) => {
            Err(format!("it needs a unit, as in {text}s or {text}ms"))
        }
        Err(_) => Err("write a time as in 500ms, 10s, 1.5m or 1m30s".into()),
    }
}

/// An output directory. To py-spy and to `rocprof-attach`, `-d` is the duration.
pub fn directory(path: PathBuf) -> Result<PathBuf, String> {
    match path.to_str().filter(|text| duration(text).is_ok() && *text != "0" && !path.exists()) {
        Some(time) => {
            Err(format!("-d names a directory: write --duration {time} for a time, or -d ./{time}"))
        }
        None => Ok(path),
    }
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|timeout| !timeout.is_zero())
        .ok_or_else(|| "no call can return in no time; for no limit, write 1y".into())
}

pub fn milliseconds(text: &str) -> Result<Duration, String> {
    let count: u64 = text
        .trim()
        .parse()
        .map_err(|_| "write a whole number of milliseconds, or use --duration for units")?;
    duration(&format!("{count}ms"))
}

/// A number of seconds, or a time with its unit.
pub fn seconds(text: &str) -> Result<Duration, String> {
    duration(text)
        .or_else(|_| duration(&format!("{}s", text.trim())))
        .map_err(|_| "write a number of seconds".into())
}

pub fn instant(text: &str) -> Result<SystemTime, String> {
    instant_from(text, &ZonedDateTime::now())
}

fn instant_from(text: &str, now: &ZonedDateTime) -> Result<SystemTime, String> {
    let text = text.trim().to_uppercase();
    let present = SystemTime::try_from(now.timestamp()).map_err(|error| error.to_string())?;
    if let Some(delay) = text.strip_prefix('+') {
        return duration(delay).map(|delay| present + delay);
    }
    let local = |time: civil::DateTime| {
        time.to_zoned_datetime(now.time_zone().clone()).ok().map(|zoned| zoned.timestamp())
    };
    let epoch = || {
        SystemTime::UNIX_EPOCH
            .checked_add(Duration::try_from_secs_f64(text.trim_start_matches('@').parse().ok()?).ok()?)
    };
    let clock = || {
        text.split_once(':')
            .filter(|(hour, _)| hour.len() <= 2)
            .and_then(|(hour, rest)| format!("{hour:0>2}:{rest}").parse().ok())
    };
    let written = || {
        text.parse::<Timestamp>()
            .ok()
            .or_else(|| local(text.parse().ok()?))
            .or_else(|| local(now.date().to_datetime(clock()?)))
    };
    let time = epoch()
        .or_else(|| SystemTime::try_from(written()?).ok())
        .ok_or("write a time as in 14:30, 2027-01-31T14:30:00Z, @1801405800 or +1m")?;
    if time + LATENESS < present {
        return Err(format!("that time has passed; it is {} now", now.strftime("%F %T %Z")));
    }
    if time > present + YEAR { Err("that time is over a year away".into()) } else { Ok(time) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (text, milliseconds) in [
            ("10s", 10_000),
            ("1m30s", 90_000),
            ("1M 30S", 90_000),
            (" 500ms\r", 500),
            ("0s", 0),
            ("0", 0),
            ("1.5s", 1500),
            ("2 min", 120_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        assert!(duration("10").unwrap_err().contains("10s"));
        for text in ["", "-1s", "ten", "1,5s", "99999999999999999999s", "5y"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn pids_are_split_at_commas_and_spaces() {
        assert_eq!(pids(" 7, 8\r\n9,").unwrap().0, [7, 8, 9]);
        for text in ["", "0", "-1", "7;8", "4294967297"] {
            assert!(pids(text).is_err(), "{text}");
        }
    }

    #[test]
    fn start_times_are_local_unless_they_say_otherwise() {
        let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(1));
        let now = "2027-01-31T08:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(zone);
        let expected = SystemTime::try_from("2027-01-31T08:30:00Z".parse::<Timestamp>().unwrap()).unwrap();
        for text in [
            "9:30",
            "09:30:00",
            "2027-01-31 09:30",
            "2027-01-31t08:30:00z",
            "2027-01-31T09:30:00+01:00",
            "@1801384200",
            "1801384200",
            "+30m",
        ] {
            assert_eq!(instant_from(text, &now), Ok(expected), "{text}");
        }
        assert!(instant_from("8:30", &now).unwrap_err().contains("has passed"));
        assert!(instant_from("soon", &now).is_err());
    }
}
