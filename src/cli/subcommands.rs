//! The parser of the subcommands.

use std::ffi::{OsStr, OsString};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use super::manual::{self, USAGE};
use super::status::Status;
use super::{archs, cmake_dir, doctor, explain, extract, find, gather, inspect, pack, run, shrink, stats, verify};
use crate::support::refusal::Refusal;
use crate::wrapper::settings;

/// The names of the subcommands. They are asked for before every compile, so the list is kept by
/// hand, and a test holds it against the parser.
const NAMES: [&str; 17] = [
    "run",
    "stats",
    "explain",
    "doctor",
    "verify",
    "inspect",
    "extract",
    "shrink",
    "gather",
    "pack",
    "archs",
    "cmake-dir",
    "find-compiler",
    "find-rocm",
    "completions",
    "man",
    "help",
];

/// Compresses the GPU code of every HIP compile, writes the depfiles that clang skips, and checks releases.
#[derive(Parser)]
#[command(name = "hipcc-guard", version, override_usage = USAGE, arg_required_else_help = true)]
#[command(after_help = manual::settings_and_statuses())]
struct Cli {
    #[command(subcommand)]
    command: Subcommands,
}

#[derive(Subcommand)]
enum Subcommands {
    /// Run a whole build with the guard in front of its HIP compiles, and sum up what it did
    Run(run::Args),
    /// Sum up the file that --guard-record wrote
    Stats(stats::Args),
    /// Print what the guard would run, and why; compile nothing
    Explain(explain::Args),
    /// Try the toolchain, and say what works and what to change
    Doctor(doctor::Args),
    /// Fail unless a release's GPU code is compressed, loadable and complete
    Verify(verify::Args),
    /// Show where the bytes are
    Inspect(inspect::Args),
    /// Write out the code objects
    Extract(extract::Args),
    /// Compress and prune GPU code that is already built
    Shrink(shrink::Args),
    /// Put the ROCm libraries that a program needs beside it
    Gather(gather::Args),
    /// Make a gathered, shrunk and verified archive of one build for each family of GPUs
    Pack(pack::Args),
    /// Print the members of GPU families, separated as GPU_TARGETS wants them
    Archs(archs::Args),
    /// Print a folder that holds the CMake package and toolchain-files/
    CmakeDir(cmake_dir::Args),
    /// Print the compiler that hip-guard stands in for
    FindCompiler,
    /// Print the root of the ROCm installation that the guard would use
    FindRocm(find::RocmArgs),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

pub fn is_name(word: &OsStr) -> bool {
    NAMES.iter().any(|name| word == *name)
}

/// The subcommand that a word may be a slip for.
pub fn similar_name(word: &OsStr) -> Option<&'static str> {
    let word = word.to_str()?.to_lowercase();
    let distance = |name: &&str| strsim::damerau_levenshtein(name, &word);
    NAMES.into_iter().min_by_key(distance).filter(|name| distance(name) <= name.len().div_ceil(4))
}

pub fn main(words: Vec<OsString>) -> ! {
    // The guard's flags may stand before `run`, `explain` and `doctor` as well as after.
    let (flags, rest) = settings::split_leading_flags(&words);
    let (name, rest) = rest.split_at(rest.len().min(1));
    let cli = Cli::parse_from([&["hipcc-guard".into()], name, flags, rest].concat());
    match dispatch(cli.command) {
        Ok(status) => status.exit(),
        Err(error) if error.is::<Refusal>() => Status::RuleBroken.fail(&error),
        Err(error) => Status::BadInput.fail(&error),
    }
}

fn dispatch(command: Subcommands) -> Result<Status> {
    match command {
        Subcommands::Run(args) => run::run(&args),
        Subcommands::Stats(args) => stats::run(&args),
        Subcommands::Explain(args) => explain::run(args),
        Subcommands::Doctor(args) => doctor::run(&args),
        Subcommands::Verify(args) => verify::run(args),
        Subcommands::Inspect(args) => inspect::run(&args),
        Subcommands::Extract(args) => extract::run(&args),
        Subcommands::Shrink(args) => shrink::run(&args),
        Subcommands::Gather(args) => gather::run(&args),
        Subcommands::Pack(args) => pack::run(args),
        Subcommands::Archs(args) => archs::run(&args),
        Subcommands::CmakeDir(args) => cmake_dir::run(&args),
        Subcommands::FindCompiler => find::compiler(),
        Subcommands::FindRocm(args) => find::rocm(args),
        Subcommands::Completions { shell } => manual::completions(shell, Cli::command()),
        Subcommands::Man => manual::man_page(Cli::command()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_the_parsers() {
        let mut cli = Cli::command();
        cli.build();
        assert_eq!(cli.get_subcommands().map(clap::Command::get_name).collect::<Vec<_>>(), NAMES);
    }
}
