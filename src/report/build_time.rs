//! Where a build's time has gone, as far as its record tells: by unit, by GPU, and what twins and caches have saved.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use super::document::{Cell, Column, Document};
use crate::support::os;
use crate::support::phrases::{self, count};
use crate::support::size::percent;
use crate::wrapper::build_log::{Cache, Line};

/// How many units are named for each measure.
const TOP: usize = 5;
/// Far more GPUs, and sets of them, than there are. Further ones are left out.
const MAX_NAMES: usize = 500;

#[derive(Default, Serialize)]
pub struct BuildTime {
    /// The sums over the commands that tell.
    wall_seconds: f64,
    cpu_seconds: f64,
    slowest: Vec<UnitCost>,
    most_memory: Vec<UnitCost>,
    most_code: Vec<UnitCost>,
    gpu_seconds: BTreeMap<String, f64>,
    cache_saved_seconds: f64,
    /// The hits, of whole compiles or of parts, for which no saving is known.
    hits_of_unknown_cost: u64,
    twins: u64,
    twins_checked: u64,
    twins_saved_seconds: f64,
    /// What twins might save in the compiles that had them off.
    possible_twins: PossibleTwins,
}

#[derive(Clone, PartialEq, Serialize)]
struct UnitCost {
    output: String,
    wall_seconds: Option<f64>,
    cpu_seconds: Option<f64>,
    peak_memory: Option<u64>,
    code_after: u64,
}

#[derive(Default, Serialize)]
struct PossibleTwins {
    sets: BTreeSet<Vec<String>>,
    /// One compile for one GPU counts as one.
    twins: u64,
    gpus: u64,
    seconds: f64,
}

impl BuildTime {
    /// Takes the line of a HIP compile or a device link that has succeeded.
    pub fn add(&mut self, line: &Line) {
        let cost = &line.cost;
        self.wall_seconds += cost.wall_seconds.unwrap_or(0.0);
        self.cpu_seconds += cost.cpu_seconds.unwrap_or(0.0);
        self.cache_saved_seconds += cost.cache_saved_seconds.unwrap_or(0.0);
        self.twins_saved_seconds += cost.twins_saved_seconds.unwrap_or(0.0);
        self.twins = self.twins.saturating_add(line.twins.twins);
        self.twins_checked = self.twins_checked.saturating_add(line.twins.twins_checked);
        let has_hit = line.cache == Some(Cache::Hit) || line.cached_parts > 0;
        self.hits_of_unknown_cost += u64::from(has_hit && cost.cache_saved_seconds.is_none());
        for (gpu, seconds) in &cost.gpu_seconds {
            if self.gpu_seconds.len() < MAX_NAMES || self.gpu_seconds.contains_key(gpu) {
                *self.gpu_seconds.entry(gpu.clone()).or_default() += seconds;
            }
        }
        self.possible_twins.add(line);

        let output = line.outputs.first().map(|output| Path::new(&line.folder).join(output));
        let unit = UnitCost {
            output: output.map(|path| os::slashed(&path)).unwrap_or_default(),
            wall_seconds: cost.wall_seconds,
            cpu_seconds: cost.cpu_seconds,
            peak_memory: cost.peak_memory,
            code_after: line.code_after,
        };
        keep_top(&mut self.slowest, &unit, |unit| unit.wall_seconds);
        keep_top(&mut self.most_memory, &unit, |unit| Some(unit.peak_memory? as f64));
        keep_top(&mut self.most_code, &unit, |unit| (unit.code_after > 0).then_some(unit.code_after as f64));
    }

    pub fn add_to(&self, document: &mut Document) {
        let mut units: Vec<&UnitCost> = Vec::new();
        for unit in self.slowest.iter().chain(&self.most_memory).chain(&self.most_code) {
            units.extend((!units.contains(&unit)).then_some(unit));
        }
        if !units.is_empty() {
            let columns = ["Wall", "CPU", "Memory", "GPU code"].map(Column::Number);
            let rows = units.into_iter().map(UnitCost::cells).collect();
            document.table(&[&columns[..], &[Column::Path("The slowest and the largest")]].concat(), rows);
        }
        if !self.gpu_seconds.is_empty() {
            let mut gpus: Vec<(&String, &f64)> = self.gpu_seconds.iter().collect();
            gpus.sort_by(|one, other| other.1.total_cmp(one.1));
            let row = |(gpu, &cpu): (&String, &f64)| vec![Cell::Text(seconds(cpu)), Cell::Text(gpu.clone())];
            document.table(&[Column::Number("CPU"), Column::Text("GPU")], gpus.into_iter().map(row).collect());
        }
        let sentences = [self.total_sentence(), self.twins_sentence(), self.cache_sentence()];
        if sentences.iter().any(Option::is_some) {
            document.paragraph(sentences.into_iter().flatten().collect::<Vec<_>>().join(" "));
        }
        self.possible_twins.sentence().into_iter().for_each(|sentence| document.paragraph(sentence));
    }

    fn total_sentence(&self) -> Option<String> {
        (self.cpu_seconds > 0.0).then(|| format!("CPU time: {}.", seconds(self.cpu_seconds)))
    }

    fn twins_sentence(&self) -> Option<String> {
        let time = (self.twins_saved_seconds > 0.0).then(|| format!(", or {}", seconds(self.twins_saved_seconds)));
        let saved = format!("Twins saved {}{}.", count(self.twins, "GPU compile"), time.unwrap_or_default());
        let checked = format!("Twins checked: {}, and all were the same.", self.twins_checked);
        (self.twins > 0).then_some(saved).or((self.twins_checked > 0).then_some(checked))
    }

    fn cache_sentence(&self) -> Option<String> {
        let unknown = count(self.hits_of_unknown_cost, "compile");
        match (self.cache_saved_seconds > 0.0, self.hits_of_unknown_cost > 0) {
            (false, false) => None,
            (false, true) => Some(format!("What ccache saved in {unknown} is not known.")),
            (true, false) => Some(format!("ccache saved {}.", seconds(self.cache_saved_seconds))),
            (true, true) => {
                Some(format!("ccache saved {}, and an unknown time in {unknown}.", seconds(self.cache_saved_seconds)))
            }
        }
    }
}

impl UnitCost {
    fn cells(&self) -> Vec<Cell> {
        let time = |time: Option<f64>| time.map_or(Cell::Empty, |time| Cell::Text(seconds(time)));
        let memory = self.peak_memory.map_or(Cell::Empty, Cell::Size);
        let output = Cell::Text(self.output.clone());
        vec![time(self.wall_seconds), time(self.cpu_seconds), memory, Cell::Size(self.code_after), output]
    }
}

impl PossibleTwins {
    fn add(&mut self, line: &Line) {
        let sets = &line.twins.possible_twins;
        let twins: Vec<&String> = sets.iter().flat_map(|set| set.iter().skip(1)).collect();
        if twins.is_empty() {
            return;
        }
        self.sets.extend(sets.iter().take(MAX_NAMES.saturating_sub(self.sets.len())).cloned());
        self.twins += twins.len() as u64;
        self.gpus = self.gpus.saturating_add(line.twins.gpus);
        // Where the GPUs were not compiled apart, each is taken to cost the same, and the host as much as one.
        let even_share = line.cost.cpu_seconds.unwrap_or(0.0) / (line.twins.gpus as f64 + 1.0);
        let cost_of = |gpu: &&String| match line.parts {
            0 => even_share,
            _ => line.cost.gpu_seconds.get(*gpu).copied().unwrap_or(0.0),
        };
        self.seconds += twins.iter().map(cost_of).sum::<f64>();
    }

    fn sentence(&self) -> Option<String> {
        let sets = phrases::list(self.sets.iter().map(|set| set.join(" = ")));
        let time =
            if self.seconds > 0.0 { format!(", about {} of CPU time", seconds(self.seconds)) } else { String::new() };
        (self.twins > 0).then(|| {
            format!(
                "--guard-twins=on would save up to {} of {} ({}){time}, if the sources allow: {sets}.",
                self.twins,
                count(self.gpus, "GPU compile"),
                percent(self.twins, self.gpus)
            )
        })
    }
}

/// Adds the unit to a list of those that measure most, in falling order.
fn keep_top(top: &mut Vec<UnitCost>, unit: &UnitCost, measure: fn(&UnitCost) -> Option<f64>) {
    if measure(unit).is_some() {
        top.insert(top.partition_point(|other| measure(other) >= measure(unit)), unit.clone());
        top.truncate(TOP);
    }
}

fn seconds(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.2} s"),
        ..600.0 => format!("{seconds:.0} s"),
        _ => format!("{:.0} min", seconds / 60.0),
    }
}
