//! What the record says of a compile's parts and twins, given the lines that the parts' guards have reported. Pure.

use super::execute::PartsOutcome;
use super::parts::{GpuPart, SplitCompile, SplitPart};
use crate::support::os;
use crate::wrapper::build_log::{Cache, Line};
use crate::wrapper::cost;

pub fn add_to_line(line: &mut Line, split: &SplitCompile, outcome: &PartsOutcome, of_parts: &[Line]) {
    // The time of a part that a server has made says nothing of its GPU.
    let line_of = |part: &SplitPart| {
        let line = of_parts.iter().find(|line| line.outputs == [os::slashed(&part.output)]);
        line.filter(|_| !outcome.remote.made.contains(&part.output))
    };
    let is_hit = |line: &&Line| line.cache == Some(Cache::Hit);
    line.parts = (split.parts().count() + if split.checks_twins { 0 } else { outcome.no_twins.len() }) as u64;
    line.cached_parts = of_parts.iter().filter(is_hit).count() as u64;
    line.remote_parts = outcome.remote.made.len() as u64;
    line.cost.cache_saved_seconds = sum(of_parts.iter().filter_map(|part| part.cost.cache_saved_seconds));
    for gpu in &split.gpus {
        let seconds = line_of(&gpu.part).filter(|part| !is_hit(part)).and_then(|part| part.cost.cpu_seconds);
        line.cost.gpu_seconds.extend(seconds.map(|seconds| (gpu.arch.clone(), seconds)));
    }

    let mut saved = Vec::new();
    for (source, gpu) in split.gpus.iter().enumerate() {
        let is_its_twin =
            |(index, other): &(usize, &GpuPart)| other.twin_of == Some(source) && !outcome.no_twins.contains_key(index);
        let twins: Vec<String> =
            split.gpus.iter().enumerate().filter(is_its_twin).map(|(_, it)| it.arch.clone()).collect();
        if twins.is_empty() {
            continue;
        }
        if split.checks_twins {
            line.twins.twins_checked += twins.len() as u64;
        } else {
            line.twins.twins += twins.len() as u64;
            saved.extend(
                line_of(&gpu.part).and_then(|part| cost::without_cache(&part.cost)).map(|it| it * twins.len() as f64),
            );
        }
        line.twins.twin_sets.push([vec![gpu.arch.clone()], twins].concat());
    }
    line.cost.twins_saved_seconds = sum(saved.into_iter());
    line.twins.not_twins.extend(outcome.no_twins.values().cloned());
    line.twins.not_twins.dedup();
}

/// `None` if there is nothing to add.
fn sum(seconds: impl Iterator<Item = f64>) -> Option<f64> {
    seconds.reduce(|sum, more| sum + more).map(cost::rounded)
}
