//! The script that a worker runs for one part, and what its status means. It is a script because recc would rewrite the
//! paths in a command's own words. Pure.

use std::ffi::OsStr;
use std::path::Path;

use super::compiler::CompilerFile;
use super::jobs::RemoteJobs;
use crate::support::os;
use crate::wrapper::toolchain::ListedJob;

pub const FILE: &str = "job.sh";
/// A file that stays on the client, and so shows the script where it runs.
pub const NOT_SENT: &str = "not-sent";
/// What the jobs print.
pub const STDOUT: &str = "stdout";
pub const STDERR: &str = "stderr";
/// The options with which the compile prints its text, here and there.
pub const PRINT_TEXT: [&str; 2] = ["-E", "-w"];
/// The only variable that clang's jobs go by.
pub const DATE_VARIABLE: &str = "SOURCE_DATE_EPOCH";
const FUNCTIONS: &str = include_str!("job.sh");

pub struct Script<'a> {
    pub jobs: &'a RemoteJobs,
    pub compiler: &'a [CompilerFile],
    /// The digest of the preprocessed source. The same on a worker shows that it has found the same files.
    pub text_sha256: &'a str,
    /// The folder that the compile's relative paths start from.
    pub here: &'a Path,
    pub date: Option<&'a OsStr>,
}

impl Script<'_> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let RemoteJobs { compile, action, compile_output, links, .. } = self.jobs;
        let mut lines: Vec<Vec<u8>> = vec![FUNCTIONS.into()];
        for CompilerFile { program, library, sha256 } in self.compiler {
            let words = [sha256.as_bytes(), os::bytes(program)].into_iter().chain(library.iter().map(os::bytes));
            lines.push(line(if library.is_some() { "same_library" } else { "same_file" }, words));
        }
        lines
            .extend(self.date.map(|date| line("export", [os::bytes(&os::concat(&format!("{DATE_VARIABLE}="), date))])));
        lines.push(line("lay_out_files", []));
        lines.push(line("set --", words_of(compile).chain([&b"-working-directory"[..], os::bytes(self.here)])));
        lines.push(format!("same_text {} \"$@\" {}\n", self.text_sha256, PRINT_TEXT.join(" ")).into());
        lines.push(format!("compile {compile_output} \"$@\" {action}\n").into());
        lines.extend(links.iter().map(|job| line("run", words_of(job))));
        lines.concat()
    }
}

/// Why the script has ended with this status; `None` if that is not one of its own.
pub fn cause_of(status: i32) -> Option<&'static str> {
    match status {
        90 => Some("recc is set up to run commands on this machine"),
        91 => Some("a worker has no sha256sum"),
        92 => Some("a worker has another compiler, or none at the same path"),
        93 => Some("a worker preprocesses the source differently, as with __TIME__"),
        94 => Some("the compiler failed on a worker"),
        _ => None,
    }
}

fn words_of(job: &ListedJob) -> impl Iterator<Item = &[u8]> {
    [os::bytes(&job.path)].into_iter().chain(job.args.iter().map(Vec::as_slice))
}

/// A command whose arguments are mere data.
fn line<'a>(start: &str, words: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let quoted = words.into_iter().flat_map(|word| [vec![b' '], os::shell_quoted(word)].concat());
    start.bytes().chain(quoted).chain([b'\n']).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_shell_reads_any_words_back(words in prop::collection::vec(word(), 1..8)) {
            let script = line(r"printf '%s\0'", words.iter().map(Vec::as_slice));
            let printed = std::process::Command::new("sh").arg("-c").arg(os::from_bytes(script)).output().unwrap();
            prop_assert_eq!(printed.stdout, [words.join(&0), vec![0]].concat());
        }
    }

    fn word() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop_oneof![1..=255_u8, prop::sample::select(&b"'\"\\$`\n *;"[..])], 0..12)
    }
}
