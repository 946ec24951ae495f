//! Checks the counters that a job is asked for, and rewrites them so that every group fits a pass.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::{Catalog, Register};
use super::limits::{is_measured, limit};
use super::packing::{Need, pack};
use super::source::{Definitions, Sources};
use crate::problem::{Cause, Control, Diagnostics, Fix, Problem, fix};
use crate::rocm::devices::Gfx;
use crate::rocm::names::METRICS_PATH;
use crate::rocm::options::{DEVICE_SUFFIX, counters_in, option};
use crate::rocm::{Job, Settings, is_true};
use crate::text::{clipped, for_terminal, nearest, quoted};

const COLLECTION: &str = "ROCPROF_COUNTER_COLLECTION";
const COUNTERS: &str = "ROCPROF_COUNTERS";
const GROUPS: &str = "ROCPROF_COUNTER_GROUPS";
const INTERVAL: &str = "ROCPROF_COUNTER_GROUPS_INTERVAL";
const TOO_MANY: &str = "Counters that exceed one pass abort the job at its next kernel.";
/// How many names a message lists.
const MOST_SHOWN: usize = 8;
/// The most counters that are checked. Only a job's own variable, let through by force, can have more.
const MOST_COUNTERS: usize = 1024;

/// A counter that is asked for, on every GPU or on the one with an index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Asked {
    name: String,
    device: Option<usize>,
}

/// Checks the counters that the job will have, corrects their letter case, and splits what exceeds a pass
/// into groups that take turns. It reads nothing unless counters are asked for.
pub(in crate::rocm) fn fit(
    job: &Job,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let is_sent = |name| settings.get(name).is_some_and(|value| !value.is_empty());
    let is_sent = is_sent(COUNTERS) || is_sent(GROUPS);
    if !is_true(settings.over(&job.environment, COLLECTION)) {
        if is_sent && settings.get(COLLECTION).is_none() {
            let message = format!("{COUNTERS} and {GROUPS} have no effect without {COLLECTION}=1");
            diagnostics.warn(Problem::new(Cause::Settings, message));
        }
        return Ok(());
    }
    if job.first_tool.is_some() && !is_sent {
        return Ok(());
    }
    // The tool prefers single counters to groups. What is sent wins over both of the job's own.
    let value = |name| if is_sent { settings.get(name) } else { settings.over(&job.environment, name) };
    let filled = |name| value(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy());
    let (is_one_list, text) = match (filled(COUNTERS), filled(GROUPS)) {
        (Some(text), _) => (true, text.replace('\n', " ")),
        (None, Some(text)) => (false, text.into_owned()),
        (None, None) => return Ok(()),
    };
    let asked = parse(&text)?;
    let checker = Checker { pid: job.process().pid().as_raw(), diagnostics };
    let groups =
        match checker.groups(Sources::of(job, settings), asked.clone()) {
            Ok(groups) => groups,
            Err(problem) if is_sent => return Err(problem),
            Err(problem) => {
                return Err(problem
                    .detail("The counters are named in the job's own environment.")
                    .fix(fix!["name the counters that you want with ", option("pmc"), "."]));
            }
        };

    let lines = groups.iter().map(|group| format!("pmc: {}", spelled(group))).collect::<Vec<_>>().join("\n");
    if is_one_list && groups.len() == 1 {
        if is_sent || groups != asked {
            settings.set(COUNTERS, lines);
        }
        return Ok(());
    }
    settings.set(GROUPS, lines);
    settings.take(COUNTERS);
    if job.environment.get(COUNTERS).is_some() {
        settings.set(COUNTERS, "");
    }
    if groups.len() > asked.len() {
        settings.set_default(INTERVAL, job.environment.filled(INTERVAL).unwrap_or("1".as_ref()));
        let shown: Vec<_> = groups.iter().map(|group| format!("[{}]", spelled(group))).collect();
        diagnostics.note(format!(
            "the counters exceed one pass, so {} groups take turns, and each kernel launch is counted by one: {}",
            groups.len(),
            clipped(&shown.join(" "), 2000)
        ));
    }
    Ok(())
}

/// The counters of each line.
fn parse(text: &str) -> Result<Vec<Vec<Asked>>, Problem> {
    if text.lines().flat_map(counters_in).nth(MOST_COUNTERS).is_some() {
        return Err(Problem::new(Cause::Settings, format!("more than {MOST_COUNTERS} counters are named")));
    }
    let wanted = |item: &str| match item.split_once(DEVICE_SUFFIX) {
        Some((name, index)) => Asked { name: name.into(), device: Some(index.parse().unwrap_or(usize::MAX)) },
        None => Asked { name: item.into(), device: None },
    };
    let lines = text.lines().map(|line| counters_in(line).map(wanted).collect::<Vec<_>>());
    Ok(lines.filter(|group| !group.is_empty()).collect())
}

fn spelled(group: &[Asked]) -> String {
    let spelled = |wanted: &Asked| match wanted.device {
        Some(index) => format!("{}{DEVICE_SUFFIX}{index}", wanted.name),
        None => wanted.name.clone(),
    };
    group.iter().map(spelled).collect::<Vec<_>>().join(" ")
}

/// The checks of one job's counters.
struct Checker<'a> {
    pid: i32,
    diagnostics: &'a mut Diagnostics,
}

impl Checker<'_> {
    /// The groups to send in place of those asked for.
    fn groups(
        mut self,
        sources: Result<Sources<'_>, Problem>,
        mut groups: Vec<Vec<Asked>>,
    ) -> Result<Vec<Vec<Asked>>, Problem> {
        if let Ok(sources) = &sources {
            self.check_metrics_path(sources)?;
        }
        let (definitions, gpus) =
            match sources.and_then(|sources| Ok((sources.definitions()?, sources.gpus()))) {
                Ok(found) => found,
                Err(why) => {
                    self.unchecked(&why, &format!("{TOO_MANY} A wrong name collects nothing."));
                    return Ok(groups);
                }
            };
        let gpus = match gpus {
            Ok(gpus) => gpus,
            Err(why) => {
                let all = definitions.installed.iter().chain(&definitions.extra);
                self.correct_names(
                    &mut groups,
                    &all.map(|counter| counter.name.as_str()).collect(),
                    "any GPU",
                )?;
                self.unchecked(&why, TOO_MANY);
                return Ok(groups);
            }
        };

        let mut catalogs: Vec<_> =
            Gfx::kinds(&gpus).into_iter().map(|gfx| Catalog::new(&definitions, gfx)).collect();
        let known = catalogs.iter().flat_map(|catalog| catalog.counters.keys().copied()).collect();
        self.correct_names(&mut groups, &known, &Gfx::listed(&gpus))?;
        check_extra(&definitions, &mut catalogs)?;
        self.check_devices(&groups, &gpus, &catalogs)?;
        let mut split = Vec::new();
        for group in groups {
            split.extend(self.split(group, &gpus, &mut catalogs)?);
        }
        Ok(split)
    }

    fn unchecked(&mut self, why: &Problem, risk: &str) {
        let problem =
            Problem::new(Cause::Settings, format!("the counters cannot be checked: {}", why.message));
        self.diagnostics.warn(problem.details(why.details.clone()).detail(risk));
    }

    /// ROCm aborts when the directory that it is pointed at holds no definitions.
    fn check_metrics_path(&mut self, sources: &Sources<'_>) -> Result<(), Problem> {
        let Some(value) = sources.value(METRICS_PATH) else { return Ok(()) };
        if !sources.files_in(&sources.directories()).is_empty() {
            return Ok(());
        }
        let own = sources.files_in(&sources.install_directories());
        let directory = own.first().and_then(|file| file.parent()).map_or("DIR".into(), quoted);
        let setting = fix![Control::Variable, " "].or("").then(format!("{METRICS_PATH}={directory}"));
        self.diagnostics.guess(
            Problem::new(
                Cause::Settings,
                format!("{METRICS_PATH} leads pid {} to no counter definitions", self.pid),
            )
            .detail(format!(
                "It is '{}', and ROCm aborts the job without them.",
                clipped(&for_terminal(value), 200)
            ))
            .fix(Fix::from("name the directory that has them, with ").then(setting)),
        )
    }

    /// Gives each name the letter case of its definition, and refuses those that have none.
    fn correct_names(
        &mut self,
        groups: &mut [Vec<Asked>],
        known: &BTreeSet<&str>,
        gpus: &str,
    ) -> Result<(), Problem> {
        let mut unknown = BTreeSet::new();
        for wanted in groups.iter_mut().flatten().filter(|wanted| !known.contains(wanted.name.as_str())) {
            let mut alike = known.iter().filter(|name| name.eq_ignore_ascii_case(&wanted.name));
            match (alike.next(), alike.next()) {
                (Some(name), None) => wanted.name = (*name).into(),
                _ => _ = unknown.insert(clipped(&wanted.name, 80)),
            }
        }
        let Some(first) = unknown.first() else { return Ok(()) };
        let more = if unknown.len() > 1 {
            format!(", nor {} more of these", unknown.len() - 1)
        } else {
            String::new()
        };
        let hint =
            |name: &String| match nearest(name, known.iter().copied(), |it| name.len().max(it.len()) / 2)
                .join(", ")
            {
                names if names.is_empty() => format!("Nothing is like {name}."),
                names => format!("Nearest to {name}: {names}"),
            };
        Err(Problem::new(
            Cause::Settings,
            format!("the job's ROCm defines no counter {first} for {gpus}{more}"),
        )
        .details(unknown.iter().take(MOST_SHOWN).map(hint))
        .detail("It would collect nothing, and the first attach fixes the counters for the life of the job.")
        .fix(
            fix!["choose from what `rocattach counters ", Control::Pid, format!(" {}` lists.", self.pid)]
                .or("choose from what `rocattach counters` lists."),
        ))
    }

    /// Refuses a counter that its one GPU lacks, and warns of those that only some GPUs have.
    fn check_devices(
        &mut self,
        groups: &[Vec<Asked>],
        gpus: &[Gfx],
        catalogs: &[Catalog<'_>],
    ) -> Result<(), Problem> {
        let mut lacking = BTreeMap::<Gfx, BTreeSet<&str>>::new();
        for wanted in groups.iter().flatten() {
            let name = wanted.name.as_str();
            let without: Vec<_> = catalogs
                .iter()
                .filter(|catalog| !catalog.counters.contains_key(name))
                .map(|catalog| catalog.gfx)
                .collect();
            let Some(index) = wanted.device else {
                for gfx in without {
                    lacking.entry(gfx).or_default().insert(name);
                }
                continue;
            };
            let why = match gpus.get(index) {
                Some(gfx) if without.contains(gfx) => format!("That GPU is a {gfx}, which has no {name}."),
                Some(_) => continue,
                None => format!("The job's GPUs are numbered from 0 to {}.", gpus.len() - 1),
            };
            return Err(Problem::new(
                Cause::Settings,
                format!("{name}{DEVICE_SUFFIX}{index} would collect nothing"),
            )
            .detail(why)
            .fix(format!("write {name}, for every GPU that has it.")));
        }
        for (gfx, names) in lacking {
            let names = clipped(&Vec::from_iter(names).join(", "), 200);
            let message = format!("kernels on the job's {gfx} are counted without {names}, which it lacks");
            self.diagnostics.warn(Problem::new(Cause::Settings, message));
        }
        Ok(())
    }

    /// The fewest groups that were found for one set. A set that fits keeps its order.
    fn split(
        &mut self,
        mut group: Vec<Asked>,
        gpus: &[Gfx],
        catalogs: &mut [Catalog<'_>],
    ) -> Result<Vec<Vec<Asked>>, Problem> {
        let mut seen = BTreeSet::new();
        group.retain(|wanted| seen.insert(wanted.clone()));
        let sorted = Vec::from_iter(seen);

        // GPUs of one kind are alike, except those that a counter names.
        let named: BTreeSet<_> = sorted.iter().filter_map(|wanted| wanted.device).collect();
        let targets: BTreeSet<_> =
            gpus.iter().enumerate().map(|(index, gfx)| (*gfx, named.get(&index).copied())).collect();
        let (mut needs, mut limits) = (vec![Vec::new(); sorted.len()], Vec::new());
        for (gfx, device) in targets {
            let Some(catalog) = catalogs.iter_mut().find(|catalog| catalog.gfx == gfx) else { continue };
            let mut blocks = BTreeMap::<&str, BTreeMap<Register<'_>, Vec<usize>>>::new();
            for (index, wanted) in sorted.iter().enumerate() {
                let applies = wanted.device.is_none() || wanted.device == device;
                if applies && catalog.counters.contains_key(wanted.name.as_str()) {
                    let registers = catalog.needs(&wanted.name).map_err(|why| broken(&wanted.name, &why))?;
                    check_alone(&wanted.name, &registers, gfx)?;
                    for register in registers.iter() {
                        blocks.entry(register.block).or_default().entry(*register).or_default().push(index);
                    }
                }
            }
            for (block, registers) in blocks {
                if let Some(limit) = self.limit_of(gfx, block, registers.len()) {
                    add_block(limit, registers.into_values(), &mut needs, &mut limits);
                }
            }
        }

        let mut groups = BTreeMap::<usize, Vec<Asked>>::new();
        for (wanted, number) in sorted.into_iter().zip(pack(&needs, &limits)) {
            groups.entry(number).or_default().push(wanted);
        }
        Ok(if groups.len() == 1 { vec![group] } else { groups.into_values().collect() })
    }

    /// The limit of a block of which `count` registers are needed. It warns where that is not certain.
    fn limit_of(&mut self, gfx: Gfx, block: &str, count: usize) -> Option<usize> {
        let limit = limit(gfx, block);
        let message = match limit {
            Some(_) if is_measured(gfx) => return limit,
            Some(_) => {
                format!("the counter limits of {gfx} are not known, so those of its family are assumed")
            }
            None => format!("it is not known how many counters of a block {gfx} can count at once"),
        };
        if count > 1 {
            self.diagnostics.warn(Problem::new(Cause::Settings, message).detail(TOO_MANY));
        }
        limit
    }
}

/// Adds a block, given the counters that use each of its registers.
fn add_block(
    limit: usize,
    users: impl Iterator<Item = Vec<usize>>,
    needs: &mut [Vec<Need>],
    limits: &mut Vec<usize>,
) {
    for (register, users) in users.enumerate() {
        for user in users {
            needs[user].push((limits.len(), register));
        }
    }
    limits.push(limit);
}

/// ROCm expands every definition when it starts, so one that is not asked for can abort the job too.
fn check_extra(definitions: &Definitions, catalogs: &mut [Catalog<'_>]) -> Result<(), Problem> {
    for catalog in catalogs {
        for name in definitions.extra.iter().map(|counter| counter.name.as_str()) {
            if catalog.counters.contains_key(name) {
                catalog.needs(name).map_err(|why| broken(name, &why))?;
            }
        }
    }
    Ok(())
}

fn broken(name: &str, why: &str) -> Problem {
    Problem::new(Cause::Settings, format!("the definition of {name} cannot be used: {why}"))
        .fix("correct that definition, or remove it.")
}

/// Refuses a derived counter that no split can help.
fn check_alone(name: &str, registers: &BTreeSet<Register<'_>>, gfx: Gfx) -> Result<(), Problem> {
    let blocks: Vec<_> = registers.iter().map(|register| register.block).collect();
    for same in blocks.chunk_by(|a, b| a == b) {
        let (block, count) = (same[0], same.len());
        if let Some(limit) = limit(gfx, block).filter(|limit| count > *limit) {
            let mut names: Vec<_> = registers.iter().map(|register| register.name).collect();
            names.dedup();
            return Err(Problem::new(Cause::Settings, format!("{name} alone exceeds one pass on {gfx}"))
                .detail(format!(
                    "It needs {count} counters of the block {block}, which has {limit}. {TOO_MANY}"
                ))
                .fix(format!(
                    "name its hardware counters instead, which can take turns: {}",
                    names.join(" ")
                )));
        }
    }
    Ok(())
}
