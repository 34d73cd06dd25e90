//! Which of clang's jobs for one part a worker runs, and with what words. Pure.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use crate::support::os;
use crate::wrapper::toolchain::{JobList, ListedJob};

/// What cc1 may be asked to make of a part.
const ACTIONS: [&str; 3] = ["-emit-obj", "-emit-llvm-bc", "-emit-llvm"];
/// Options of cc1 that reach past the files which are sent, write others, or put the worker's paths into a result.
/// One that ends in `=` has a joined value.
const FOR_THIS_MACHINE: [&str; 15] = [
    "-dependency-file",
    "-diagnostic-log-file",
    "-fdiagnostics-absolute-paths",
    "-fmodules",
    "-fpass-plugin=",
    "-fprebuilt-module-path=",
    "-ftime-trace=",
    "-gcodeview",
    "-header-include-file",
    "-ivfsoverlay",
    "-load",
    "-serialize-diagnostic-file",
    "-stats-file=",
    "-vfsoverlay",
    "-working-directory",
];
/// Options whose value is no file, whatever it looks like.
const WITH_MERE_TEXT: [&str; 5] = ["-D", "-U", "-main-file-name", "-dumpdir", "-x"];
/// The new driver's linker wrapper runs these, which it finds beside itself.
const RUN_BY_THE_WRAPPER: [&str; 3] = ["clang", "ld.lld", "clang-offload-bundler"];
const UNKNOWN_SHAPE: &str = "the compiler's jobs are not one compile and what follows it";

/// The jobs of one part. Each file between them has a short name of its own, in the folder in which they run.
#[derive(Debug)]
pub struct RemoteJobs {
    /// The compile of the source, without its action and its output.
    pub compile: ListedJob,
    pub action: &'static str,
    pub compile_output: String,
    /// Those that finish its code.
    pub links: Vec<ListedJob>,
    /// What the last of all these writes.
    pub result: String,
    /// The new driver's job for a stub of the host, and the name by which that reads the result. It stays here.
    stub: Option<(ListedJob, Vec<u8>)>,
}

impl RemoteJobs {
    /// Reads the answer to `-###`. `Err` says why the part stays here.
    pub fn read(listing: &[u8]) -> Result<RemoteJobs> {
        let list = JobList::read(listing).filter(JobList::are_accepted).context("the compiler lists no jobs")?;
        // A line break in a word would cut its job short.
        let mut lines = listing.lines().skip_while(|line| !line.starts_with(b" \""));
        ensure!(lines.all(is_whole_job), "an option or a path has a line break");
        let (sent, stub) = match list.all() {
            [sent @ .., last] if last.has("-cc1") && !sent.is_empty() => (sent, Some(last)),
            all => (all, None),
        };
        let [compile, links @ ..] = sent else { bail!(UNKNOWN_SHAPE) };
        ensure!(compile.compiles_hip() && !links.iter().any(|job| job.has("-cc1")), UNKNOWN_SHAPE);
        check_options(compile, links)?;

        let outputs: Vec<&[u8]> = sent.iter().map(ListedJob::output).collect::<Option<_>>().context(UNKNOWN_SHAPE)?;
        let names: Vec<String> = (0..outputs.len()).map(|index| format!("{index}.o")).collect();
        let renamed =
            |word: &Vec<u8>| outputs.iter().zip(&names).fold(word.clone(), |word, (old, new)| word.replace(old, new));
        let action = ACTIONS.into_iter().find(|action| compile.has(action)).context(UNKNOWN_SHAPE)?;
        let at = compile.args.iter().rposition(|word| word == b"-o").context(UNKNOWN_SHAPE)?;
        let others = compile.args.iter().take(at).chain(compile.args.iter().skip(at + 2));
        Ok(RemoteJobs {
            compile: compile.with_args(others.filter(|word| *word != action.as_bytes()).cloned()),
            action,
            compile_output: names[0].clone(),
            links: links.iter().map(|job| job.with_args(job.args.iter().map(renamed))).collect(),
            result: names[links.len()].clone(),
            stub: stub.map(|job| (job.clone(), outputs[links.len()].to_vec())),
        })
    }

    /// The job that makes the part's output from the result at this path; `None` if that is the output.
    pub fn last_job(&self, result: &Path) -> Option<ListedJob> {
        let (job, old_name) = self.stub.as_ref()?;
        Some(job.with_args(job.args.iter().map(|word| word.replace(old_name, os::bytes(result)))))
    }

    /// All that a worker runs.
    pub fn programs(&self) -> Vec<PathBuf> {
        let mut programs = vec![self.compile.path.clone()];
        for job in &self.links {
            programs.push(job.path.clone());
            programs.extend(job.joined("--linker-path=").map(|path| os::from_bytes(path).into()));
            if job.program == "clang-linker-wrapper" {
                programs.extend(RUN_BY_THE_WRAPPER.map(|name| job.path.with_file_name(name)));
            }
        }
        programs.sort();
        programs.dedup();
        programs
    }

    /// Every word, and every value in one, that could be the name of a file which a job reads.
    pub fn possible_files(&self) -> Vec<PathBuf> {
        let is_between_jobs = |name: &[u8]| (0..=self.links.len()).any(|index| name == format!("{index}.o").as_bytes());
        let mut names: Vec<&[u8]> = Vec::new();
        for job in [&self.compile].into_iter().chain(&self.links) {
            let is_text = |pair: &&[Vec<u8>]| WITH_MERE_TEXT.iter().any(|option| pair[0] == option.as_bytes());
            let words =
                job.args.iter().take(1).chain(job.args.windows(2).filter(|pair| !is_text(pair)).map(|pair| &pair[1]));
            names.extend(words.flat_map(|word| values_in(word)));
        }
        names.into_iter().filter(|name| !is_between_jobs(name)).map(|name| os::from_bytes(name).into()).collect()
    }
}

/// Whether a line is all of a job: words in double quotes, in which a backslash escapes the next byte.
fn is_whole_job(line: &[u8]) -> bool {
    let quotes = line.replace(r"\\", "").replace("\\\"", "").iter().filter(|byte| **byte == b'"').count();
    line == b" (in-process)" || (line.starts_with(b" \"") && line.ends_with(b"\"") && quotes.is_multiple_of(2))
}

fn check_options(compile: &ListedJob, links: &[ListedJob]) -> Result<()> {
    let is_given = |option: &&str| {
        if option.ends_with('=') { compile.joined(option).next().is_some() } else { compile.has(option) }
    };
    if let Some(option) = FOR_THIS_MACHINE.into_iter().find(is_given) {
        bail!("clang's {option} needs this machine");
    }
    // Without an id, clang may name things after the inode of the source.
    ensure!(compile.joined("-cuid=").next().is_some(), "the unit has no id");
    let mut for_linker = links.iter().flat_map(|job| &job.args).flat_map(|word| values_in(word));
    let searches = |value: &[u8]| value.starts_with(b"-l") || value.starts_with(b"--library");
    ensure!(!for_linker.any(searches), "the GPU code is linked with a library");
    Ok(())
}

/// The word, what follows each `=` or `@` in it, and each item of a list.
fn values_in(word: &[u8]) -> Vec<&[u8]> {
    let ends = word.iter().enumerate().filter(|(_, byte)| b"=@".contains(byte)).map(|(at, _)| &word[at + 1..]);
    [word].into_iter().chain(ends).chain(word.split(|byte| b"=,".contains(byte))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = r#"clang version 23
 "/l/clang" "-cc1" "-emit-llvm-bc" "-D" "A=\"a\\\"" "-cuid=1" "-mllvm" "-list=a,b=c" "-o" "/t/k-1.o" "-x" "hip" "k.hip"
 "/l/llvm-offload-binary" "-o" "/t/k-2.out" "--image=file=/t/k-1.o,kind=hip"
 "/l/clang-linker-wrapper" "--linker-path=/m/bundler" "-o" "/t/k-3.hipfb" "/t/k-2.out"
 "/l/clang" "-cc1" "-emit-obj" "-fcuda-include-gpubinary" "/t/k-3.hipfb" "-o" "k.o" "-x" "hip" "k.hip"
"#;

    #[test]
    fn no_temporary_name_is_sent_and_the_stub_stays() {
        let jobs = RemoteJobs::read(LISTING.as_bytes()).unwrap();
        let line = |job: &ListedJob| String::from_utf8(job.args.join(&b' ')).unwrap();
        assert_eq!(line(&jobs.compile), r#"-cc1 -D A="a\" -cuid=1 -mllvm -list=a,b=c -x hip k.hip"#);
        assert_eq!(line(&jobs.links[0]), "-o 1.o --image=file=0.o,kind=hip");
        assert!(line(&jobs.last_job("/r".as_ref()).unwrap()).contains("gpubinary /r -o k.o"));
        assert_eq!((jobs.result.as_str(), jobs.programs().len()), ("2.o", 6));
        let files = jobs.possible_files();
        assert!(["a,b=c", "a", "c", "k.hip"].iter().all(|name| files.contains(&name.into())));
        assert!(["hip\"", "0.o", "\"a\\\""].iter().all(|name| !files.contains(&name.into())));
    }

    #[test]
    fn a_line_break_anywhere_in_a_word_keeps_the_part_here() {
        let first_job = LISTING.find(" \"").unwrap();
        let is_in_word = |at: usize| {
            let before = LISTING[first_job..at].replace(r"\\", "").replace("\\\"", "");
            before.matches('"').count() % 2 == 1 && !before.ends_with('\\')
        };
        for at in (first_job..LISTING.len()).filter(|at| is_in_word(*at)) {
            for cut in ["\n", "\n ", "\r\n"] {
                let listing = [&LISTING[..at], cut, &LISTING[at..]].concat();
                assert!(RemoteJobs::read(listing.as_bytes()).is_err(), "{listing}");
            }
        }
    }

    #[test]
    fn options_that_need_this_machine_are_named() {
        let with =
            |old: &str, new: &str| RemoteJobs::read(LISTING.replace(old, new).as_bytes()).unwrap_err().to_string();
        assert!(
            with("-mllvm", "-load").contains("-load") && with("-mllvm", "-fpass-plugin=x").contains("-fpass-plugin")
        );
        assert!(with("-cuid=1", "-w").contains("no id"));
        assert!(with("--linker-path=", "--device-linker=gpu=-l").contains("library"));
    }
}
