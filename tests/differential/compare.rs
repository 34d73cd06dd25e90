//! Holds the guarded side of a case against the bare one.

use std::collections::BTreeSet;
use std::path::Path;

use crate::case::{Case, Product};
use crate::contents::{GpuCode, Rules, without_timestamp};
use crate::run::{Outcome, run};
use crate::verdict::{Difference, Verdict};

/// Runs a case both ways. Beside compression and fuller rules, these differences are allowed:
///
/// 1. A bare command that fails only because `-Werror` meets an unused depfile option may succeed.
/// 2. The guard may write a depfile where bare clang writes none, if the command leaves an output.
/// 3. On failure, the guard may leave a depfile as it was, or absent, where bare clang writes one.
/// 4. `-M -o FILE` for the device side of several GPUs gives one rule, where bare clang refuses to give several.
/// 5. When clang-cl writes several sources to one name and fails, the guard may remove that file.
/// 6. When one of several outputs fails, the guard may remove another whose depfile it cannot complete.
/// 7. clang-cl loses track of `-x` between `-clang:` options and a source on stdin. Without them it may succeed.
/// 8. ccache does not know clang-cl's `/o`, and writes another file than clang-cl. The guard writes the right one.
/// 9. Where bare clang prints no rule for the device side, the guard may fail for want of a folder to write its own to.
pub fn judge(case: &Case, guard: &str) -> Verdict {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("case");
    let bare = run(case, None, &root);
    let guarded = run(case, Some(guard), &root);
    let verdict = compare(case, &bare, &guarded);
    let is_device_rule = case.product == Product::Rules && case.is_device_only && !case.has_two_hip_units;
    if is_device_rule && guarded.status == Some(0) && bare.stderr.contains("cannot specify -o when generating multiple")
    {
        return Verdict { differences: Vec::new(), ..verdict };
    }
    if is_device_rule
        && case.output.contains("missing/")
        && bare.status == Some(0)
        && guarded.stderr.contains("error: cannot write ")
    {
        return Verdict { differences: Vec::new(), ..verdict };
    }
    let bare_goes_astray = bare.stderr.contains("argument to '-x' is missing")
        || (case.launcher.contains("ccache") && case.output.starts_with("/o "));
    if case.is_clang_cl() && guarded.status == Some(0) && bare_goes_astray {
        return Verdict { differences: Vec::new(), ..verdict };
    }
    if verdict.differences.is_empty() || !fails_for_unused_depfile_option(&bare) {
        return verdict;
    }
    let mut lenient = case.clone();
    lenient.option("-Wno-unused-command-line-argument");
    compare(case, &run(&lenient, None, &root), &guarded)
}

fn fails_for_unused_depfile_option(bare: &Outcome) -> bool {
    let mut errors = bare.stderr.lines().filter(|line| line.contains("error: ")).peekable();
    let options = ["-M", "-Wp,-M", "--write-dependencies"];
    let is_about = |line: &str, option: &str| line.contains(&format!("argument unused during compilation: '{option}"));
    errors.peek().is_some() && errors.all(|line| options.iter().any(|option| is_about(line, option)))
}

fn compare(case: &Case, bare: &Outcome, guarded: &Outcome) -> Verdict {
    let gave_notice =
        ["hipcc-guard: notice", "hipcc-guard: warning"].iter().any(|start| guarded.stderr.contains(start));
    let succeeded = bare.status == Some(0);
    let mut comparison = Comparison { case, bare, guarded, succeeded, gave_notice, differences: Vec::new() };
    if bare.status == guarded.status {
        comparison.files();
        comparison.stdout();
        comparison.coverage();
    } else {
        let error = guarded.stderr.lines().chain(bare.stderr.lines()).find(|line| line.contains("error"));
        let detail = format!("bare {:?}, guarded {:?}; {}", bare.status, guarded.status, error.unwrap_or("no message"));
        comparison.report("the status differs", detail);
    }
    let mut traits = vec![("succeed bare", succeeded), ("get a notice from the guard", gave_notice)];
    traits.extend((!case.twin.is_empty()).then_some(("have twins", guarded.stderr.contains(": twins: "))));
    Verdict { traits, differences: comparison.differences }
}

struct Comparison<'a> {
    case: &'a Case,
    bare: &'a Outcome,
    guarded: &'a Outcome,
    succeeded: bool,
    /// The guard printed a notice or a warning, which excuses plain code and an incomplete depfile.
    gave_notice: bool,
    differences: Vec<Difference>,
}

impl Comparison<'_> {
    fn report(&mut self, kind: &'static str, detail: impl Into<String>) {
        self.differences.push(Difference { kind, detail: detail.into() });
    }

    fn holds_rules(&self, path: &Path) -> bool {
        self.case.product == Product::Rules || path.extension().is_some_and(|extension| extension == "d")
    }

    /// Whether this is a depfile that only one side wrote, in one of the two ways that [`judge`] allows.
    fn is_allowed_depfile(&self, path: &Path) -> bool {
        let is_untouched = |side: &Outcome| side.before.get(path) == side.after.get(path);
        let mut files = self.bare.after.iter();
        let leaves_output = files.any(|(name, new)| !self.holds_rules(name) && self.bare.before.get(name) != Some(new));
        if !self.holds_rules(path) {
            false
        } else if self.succeeded || (leaves_output && !is_untouched(self.guarded)) {
            // Nothing reads a depfile in the folder that a launcher has left.
            let is_misplaced = self.case.start_folder.is_some_and(|folder| path.starts_with(folder));
            is_untouched(self.bare) && self.guarded.after.contains_key(path) && !is_misplaced
        } else {
            is_untouched(self.guarded)
        }
    }

    fn files(&mut self) {
        let (bare, guarded) = (self.bare, self.guarded);
        for path in bare.after.keys().chain(guarded.after.keys()).collect::<BTreeSet<_>>() {
            let name = path.display().to_string();
            let old = bare.before.get(path);
            match (bare.after.get(path), guarded.after.get(path)) {
                _ if self.is_allowed_depfile(path) => {}
                (Some(theirs), None) if Some(theirs) == old => self.report("a file was deleted", name),
                (_, None) if !self.succeeded && self.case.is_clang_cl() && !self.case.output.is_empty() => {}
                (_, None) if !self.succeeded && self.case.wants_depfile => {}
                (_, None) => self.report("an output is missing", name),
                (None, _) => self.report("a file is left that bare clang does not leave", name),
                // The two sides may have been prepared with different options, so each has its own past.
                (Some(theirs), ours) if Some(theirs) == old => {
                    if ours != guarded.before.get(path) {
                        self.report("a file was changed that bare clang leaves alone", name);
                    }
                }
                (Some(theirs), Some(ours)) if self.holds_rules(path) => self.rules(&name, theirs, ours),
                (Some(theirs), Some(ours)) => self.output(&name, theirs, ours),
            }
        }
        if guarded.temporary_files_left.len() > bare.temporary_files_left.len() {
            self.report("temporary files are left", format!("{:?}", guarded.temporary_files_left));
        }
    }

    fn stdout(&mut self) {
        if self.case.product != Product::Rules {
            self.output("stdout", &self.bare.stdout, &self.guarded.stdout);
        } else if self.succeeded {
            self.rules("stdout", &self.bare.stdout, &self.guarded.stdout);
        }
    }

    fn output(&mut self, name: &str, theirs: &[u8], ours: &[u8]) {
        let code = GpuCode::of(ours, self.case.system);
        let may_be_plain = self.gave_notice || self.case.wants_plain_code || self.case.product == Product::Relocatable;
        if self.succeeded && code.has_plain_bundle && !may_be_plain {
            self.report("plain code passed in silence", name);
        }
        if without_timestamp(theirs) == without_timestamp(ours) {
            return;
        }
        let bare_code = GpuCode::of(theirs, self.case.system);
        if code.is_damaged {
            self.report("a bundle is damaged", name);
        } else if bare_code.objects.is_empty() {
            self.report("an output differs", format!("{name}: {} bytes bare, {} guarded", theirs.len(), ours.len()));
        } else if !code.objects.keys().eq(bare_code.objects.keys()) {
            self.report("the bundles have other entries", name);
        } else if self.case.has_fixed_id() && code.objects != bare_code.objects {
            self.report("the code objects differ", name);
        }
    }

    /// The guard's rules say all that bare clang's do.
    fn rules(&mut self, name: &str, theirs: &[u8], ours: &[u8]) {
        let (theirs, ours) = (Rules::of(theirs), Rules::of(ours));
        // Bare clang-cl's default target is `NAME.o`, a file that it never writes.
        let is_target_sound = !self.case.is_clang_cl() || self.case.depfile_options.contains("-MT");
        // Where ccache does not see the depfile options, its own `-E` run names a temporary file.
        let is_target_sound = is_target_sound && !theirs.targets.iter().any(|target| target.contains("cpp_stdout"));
        if is_target_sound && !theirs.targets.is_subset(&ours.targets) {
            self.report("a rule lacks its target", format!("{name}: {:?}, not {:?}", ours.targets, theirs.targets));
        }
        let missing: Vec<_> = theirs.prerequisites.difference(&ours.prerequisites).collect();
        if !missing.is_empty() {
            self.report("a rule lacks what bare clang lists", format!("{name}: {missing:?}"));
        }
    }

    /// The guard's rules name every header that the bare compile read. All HIP sources read the same ones.
    fn coverage(&mut self) {
        let (case, guarded) = (self.case, self.guarded);
        let wants_rules = case.wants_depfile || case.product == Product::Rules;
        if !self.succeeded || self.gave_notice || !wants_rules || self.bare.headers_read.is_empty() {
            return;
        }
        let mut written: Vec<(String, &[u8])> = Vec::new();
        for (path, text) in &guarded.after {
            let is_for_plain_source = path == Path::new("plain.d");
            if self.holds_rules(path) && guarded.before.get(path) != Some(text) && !is_for_plain_source {
                written.push((path.display().to_string(), text));
            }
        }
        if case.product == Product::Rules && !case.wants_depfile {
            written.push(("stdout".to_owned(), &guarded.stdout));
        }
        // With both `-M` and `-MD`, the output is preprocessed text or nothing.
        written.retain(|(_, text)| !Rules::of(text).targets.is_empty());
        // The user's own `--offload-compress` may leave no text to read, with or without the guard.
        let is_bundled = |bytes: &Vec<u8>| bytes.starts_with(b"CCOB");
        let has_bundled_rules =
            case.product == Product::Rules && self.bare.after.values().chain([&self.bare.stdout]).any(is_bundled);
        if written.is_empty() && !has_bundled_rules {
            self.report("no rules were written", "");
        }
        for (name, text) in written {
            let listed = Rules::of(text).prerequisites;
            let missing: Vec<_> = self.bare.headers_read.difference(&listed).collect();
            if !missing.is_empty() {
                self.report("a rule lacks a header that was read", format!("{name}: {missing:?}"));
            }
        }
    }
}
