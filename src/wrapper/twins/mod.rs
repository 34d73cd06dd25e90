//! Finds the GPUs of a compile that get the same code, so that one compile serves them all. docs/wrapper.md says what
//! that promises.
//!
//! Each test gives every GPU a [`Fingerprint`], and twins are those that no test tells apart: by their [`jobs`], by
//! what the [`toolchain`] does for them, and by their [`text`]. The compile itself is then a [split](super::split) one,
//! in which the twins' parts are not run.

mod jobs;
mod text;
mod toolchain;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use self::toolchain::Examiner;
use super::args::{Family, Invocation};
use super::build_log::TwinsNote;
use super::depfile::DepPass;
use super::depfile::syntax::{self, DepName};
use super::plan::Remarks;
use super::preprocess;
use super::process::pool::Permits;
use super::process::{self, Supervisor};
use super::request::Request;
use super::settings::Twinning;
use super::split::{self, GpuJobs};
use super::toolchain::Toolchain;
use crate::gpu::twins::candidates;
use crate::support::phrases;

const NO_CANDIDATES: &str = "no two of the GPUs are known to get the same code";
const UNOPTIMISED: &str = ", unless that keeps the GPU's version as data, as unoptimised code may";

/// A digest that is equal for GPUs that a test cannot tell apart. `Err` is a doubt, which leaves a GPU by itself.
type Fingerprint = Result<String, &'static str>;

/// The twins of one compile. A GPU is given by its index among the compile's jobs.
#[derive(Debug, Default)]
pub struct Twins {
    /// Each has two or more GPUs, in order. The first is the one that is compiled.
    pub sets: Vec<Vec<usize>>,
    /// Why GPUs that might have been twins are not.
    pub obstacles: Vec<String>,
    /// The files that each GPU has read, if it was preprocessed and a depfile is asked for.
    pub files_read: BTreeMap<usize, Vec<DepName>>,
    /// When that began.
    pub read_since: Option<SystemTime>,
}

/// The GPUs that the command names, each once.
fn named_gpus(call: &Invocation) -> Vec<String> {
    let mut archs: Vec<String> = call.archs().map(|arch| String::from_utf8_lossy(arch).into_owned()).collect();
    archs.sort_unstable();
    archs.dedup();
    archs
}

/// Whether twins are wanted, and the command's words leave room for some. If not, looking costs nothing more.
pub fn are_possible(request: &Request) -> bool {
    let call = &request.invocation;
    let chooses_gpus =
        || call.asks_for_native_gpus() || (call.family == Family::Hipcc && call.archs().next().is_none());
    request.settings.twins != Twinning::Off && (chooses_gpus() || !candidates(&named_gpus(call)).is_empty())
}

/// What the record says of twins before anything has run.
pub fn note(request: &Request, remarks: &Remarks) -> TwinsNote {
    let gpus = named_gpus(&request.invocation);
    let sets = if request.settings.twins == Twinning::Off { candidates(&gpus) } else { Vec::new() };
    TwinsNote {
        gpus: gpus.len() as u64,
        not_twins: remarks.not_twins.clone(),
        possible_twins: sets.iter().map(|set| set.iter().map(|&index| gpus[index].clone()).collect()).collect(),
        ..TwinsNote::default()
    }
}

/// What the search needs.
pub struct TwinSearch<'a> {
    pub request: &'a Request,
    pub toolchain: &'a Toolchain,
    pub gpus: &'a [GpuJobs],
    pub pass: DepPass,
    /// For temporary files.
    pub dir: &'a Path,
    pub supervisor: &'a Supervisor,
}

impl TwinSearch<'_> {
    /// The tests that cost least for each unit come first.
    pub fn run(&self) -> Twins {
        let TwinSearch { request, gpus, supervisor, .. } = *self;
        let archs: Vec<&str> = gpus.iter().map(|gpu| gpu.arch.as_str()).collect();
        let mut twins = Twins { sets: candidates(&archs), read_since: Some(SystemTime::now()), ..Twins::default() };
        let permits = Permits::new(supervisor, &request.env);
        let _own_job = (!request.is_counted_above()).then(|| permits.register_own_job());

        let examiner = Examiner { search: self };
        let mut test = |difference: &str, fingerprint: &dyn Fn(&GpuJobs) -> Fingerprint| {
            let fingerprints = twins.sets.iter().flatten().map(|&index| fingerprint(&gpus[index])).collect();
            twins.tell_apart(&archs, fingerprints, difference);
        };
        test("their jobs have other options", &|gpu| jobs::fingerprint(gpu, &request.invocation));
        test("this compiler gives them other features", &|gpu| examiner.features(gpu));
        test("the device libraries tell them apart", &|gpu| examiner.libraries(gpu));
        test("a trial kernel came out otherwise for each", &|gpu| examiner.trial(gpu));

        let left = twins.sets.concat();
        let texts = permits.run_all(&left, request.settings.jobs_for_parts(), |&index| self.preprocess(index));
        supervisor.die_if_signalled();
        let (fingerprints, files): (Vec<Fingerprint>, Vec<_>) =
            texts.into_iter().map(|text| text.unwrap_or((Err("the source cannot be preprocessed"), None))).unzip();
        twins.files_read = left.into_iter().zip(files).filter_map(|(index, files)| Some((index, files?))).collect();
        twins.tell_apart(&archs, fingerprints, "their preprocessed text differs");
        twins
    }

    /// The fingerprint of a GPU's text, and the files that it comes from if those are asked for.
    fn preprocess(&self, index: usize) -> Option<(Fingerprint, Option<Vec<DepName>>)> {
        let source = self.request.invocation.inputs.first()?;
        let rule_file = self.dir.join(format!("text-{index}.d"));
        let rule = if let DepPass::Run(headers) = self.pass { Some((headers, rule_file.as_path())) } else { None };
        let extra = [self.toolchain.locating_options(), split::only_arch(&self.gpus[index].arch).into()].concat();
        let command = preprocess::text_with_macros(self.request, source, rule, &extra);
        let output = process::capture(self.supervisor, &command).filter(|run| run.status.success())?;
        let files = match rule {
            Some(_) => Some(syntax::parse(&fs::read(&rule_file).ok()?)?.pop()?),
            None => None,
        };
        Some((text::fingerprint(&output.stdout, &output.stderr), files))
    }
}

impl Twins {
    /// The GPU whose code is made into this one's.
    pub fn source_of(&self, index: usize) -> Option<usize> {
        self.sets.iter().find(|set| set[1..].contains(&index)).map(|set| set[0])
    }

    /// Parts the sets by one test, given a fingerprint for each of their GPUs in order.
    fn tell_apart(&mut self, archs: &[&str], fingerprints: Vec<Fingerprint>, difference: &str) {
        let names = |gpus: &[usize]| phrases::list(gpus.iter().map(|&index| archs[index]));
        let mut fingerprints = fingerprints.into_iter();
        for set in std::mem::take(&mut self.sets) {
            let mut alike: Vec<(Fingerprint, Vec<usize>)> = Vec::new();
            for (index, fingerprint) in set.into_iter().zip(fingerprints.by_ref()) {
                match alike.iter_mut().find(|(other, _)| *other == fingerprint) {
                    Some((_, gpus)) => gpus.push(index),
                    None => alike.push((fingerprint, vec![index])),
                }
            }
            let mut parted: Vec<Vec<usize>> = Vec::new();
            for (fingerprint, gpus) in alike {
                match fingerprint {
                    Ok(_) => parted.push(gpus),
                    Err(doubt) => self.obstacles.push(format!("{}: {doubt}", names(&gpus))),
                }
            }
            if parted.len() > 1 {
                let sides: Vec<String> = parted.iter().map(|gpus| names(gpus)).collect();
                self.obstacles.push(format!("{}: {difference}", sides.join(" against ")));
            }
            self.sets.extend(parted.into_iter().filter(|gpus| gpus.len() > 1));
        }
    }
}

/// Says which GPUs are twins, or why none are. `found` is `Ok(None)` if they are left to a second guard to find.
pub fn explain(request: &Request, found: Result<Option<(&Twins, &[GpuJobs])>, &str>, remarks: &mut Remarks) {
    let setting = request.settings.twins;
    match found {
        _ if setting == Twinning::Off => {}
        _ if !are_possible(request) => remarks.reason(format!("no twins: {NO_CANDIDATES}")),
        Err(reason) => remarks.no_twins(reason.to_owned()),
        Ok(None) => {}
        Ok(Some((twins, _))) if twins.sets.is_empty() && twins.obstacles.is_empty() => {
            remarks.reason(format!("no twins: {NO_CANDIDATES}"));
        }
        Ok(Some((twins, gpus))) => {
            let verb = if setting == Twinning::Check { "checked against" } else { "written from" };
            for set in &twins.sets {
                let others = phrases::list(set[1..].iter().map(|&index| &gpus[index].arch));
                let source = &gpus[set[0]];
                let proviso = if jobs::may_keep_version(source) { UNOPTIMISED } else { "" };
                remarks.reason(format!("twins: {others} {verb} the code for {}{proviso}", source.arch));
            }
            twins.obstacles.iter().for_each(|obstacle| remarks.no_twins(obstacle.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_parts_the_sets_and_a_doubt_leaves_each_gpu_alone() {
        let mut twins = Twins { sets: vec![vec![0, 1, 2, 3], vec![4, 5]], ..Twins::default() };
        let fingerprints = [Ok("x"), Ok("y"), Ok("y"), Ok("z"), Err("doubt"), Err("doubt")];
        twins.tell_apart(
            &["a", "b", "c", "d", "e", "f"],
            fingerprints.map(|it| it.map(str::to_owned)).into(),
            "differ",
        );
        assert_eq!(twins.sets, [[1, 2]]);
        assert_eq!(twins.obstacles, ["a against b, c against d: differ", "e, f: doubt"]);
        assert_eq!([0, 1, 2].map(|index| twins.source_of(index)), [None, None, Some(1)]);
    }
}
