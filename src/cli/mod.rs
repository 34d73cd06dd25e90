//! The subcommands. Each file parses its arguments, calls the library and prints.

mod cmake_dir;
mod common;
mod doctor;
mod explain;
mod extract;
mod gather;
mod inspect;
mod shrink;
pub mod status;
mod verify;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::status::Status;
use crate::support::env::Env;
use crate::support::os;
use crate::support::output::print;
use crate::support::refusal::Refusal;
use crate::wrapper;
use crate::wrapper::settings::Settings;
use crate::wrapper::toolchain::locate;

/// Kept by hand, because it is asked before every compile. A test holds it against the parser.
const NAMES: [&str; 12] = [
    "explain",
    "doctor",
    "verify",
    "inspect",
    "extract",
    "shrink",
    "gather",
    "cmake-dir",
    "find-compiler",
    "completions",
    "man",
    "help",
];

const USAGE: &str = "hipcc-guard [--guard-...] COMPILER ARG...
       hip-guard [--guard-...] ARG...
       hipcc-guard <COMMAND>";

const SETTINGS: &str = "\
Wrapper settings (each is also a variable, such as HIPCC_GUARD_LEVEL; the flag wins):
  --guard-compiler=PATH             the real compiler for hip-guard
  --guard-rocm=PATH                 the ROCm root, in place of ROCM_PATH
  --guard-compress=on|off           default on; an explicit on also accepts a ROCm older than 6.2
  --guard-level=N                   zstd level, 1 to 22
  --guard-bundle-version=2|3        default 2, and 3 where 2 cannot hold the bundle
  --guard-deps=all|device-only|off  which compiles get the -M pass; default all
  --guard-log=FILTER                info or debug, on stderr

Exit status: 0 fine; 1 a rule is broken; 2 wrong usage or unreadable input. As a wrapper: the compiler's.";

/// Compresses the GPU code of every HIP compile, writes the depfiles that clang skips, and checks releases.
#[derive(Parser)]
#[command(name = "hipcc-guard", version, override_usage = USAGE, after_help = SETTINGS, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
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
    /// Print a folder that holds the CMake package and toolchain-files/
    CmakeDir(cmake_dir::Args),
    /// Print the compiler that hip-guard stands in for
    FindCompiler,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

pub fn is_name(word: &OsStr) -> bool {
    NAMES.iter().any(|name| word == *name)
}

pub fn main(words: Vec<OsString>) -> ! {
    // The guard's flags may stand before `explain` and `doctor` as well as after.
    let (flags, rest) = wrapper::split_leading_flags(&words);
    let (name, rest) = rest.split_at(rest.len().min(1));
    let cli = Cli::parse_from([OsString::from("hipcc-guard")].iter().chain(name).chain(flags).chain(rest));
    match run(cli.command) {
        Ok(status) => status.exit(),
        Err(error) => if error.is::<Refusal>() { Status::RuleBroken } else { Status::BadInput }.fail(&error),
    }
}

fn run(command: Command) -> Result<Status> {
    let mut text: Vec<u8> = Vec::new();
    match command {
        Command::Explain(args) => return explain::run(&args),
        Command::Doctor(args) => return doctor::run(&args),
        Command::Verify(args) => return verify::run(args),
        Command::Inspect(args) => return inspect::run(&args),
        Command::Extract(args) => return extract::run(&args),
        Command::Shrink(args) => return shrink::run(&args),
        Command::Gather(args) => return gather::run(&args),
        Command::CmakeDir(args) => return cmake_dir::run(&args),
        Command::FindCompiler => {
            let env: Env = Env::capture();
            text = [os::bytes(&locate::stand_in(&Settings::read(&[], &env)?, &env)?.compiler), b"\n"].concat();
        }
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "hipcc-guard", &mut text);
            // For bash, clap_complete spells a program name with a hyphen in two ways that never match.
            text = String::from_utf8_lossy(&text).replace("hipcc__subcmd__guard", "hipcc__guard").into_bytes();
        }
        Command::Man => man_page(&mut text)?,
    }
    print(text).map(|()| Status::Fine)
}

/// One page, with a section for each subcommand.
fn man_page(page: &mut Vec<u8>) -> io::Result<()> {
    let mut root: clap::Command = Cli::command().disable_help_subcommand(true);
    root.build();
    let man = clap_mangen::Man::new(root.clone());
    man.render_title(page)?;
    man.render_name_section(page)?;
    let verbatim = |text: &str| format!(".nf\n{}\n.fi\n", text.replace('-', "\\-"));
    write!(page, ".SH SYNOPSIS\n{}.SH SETTINGS\n{}", verbatim(&USAGE.replace("       ", "")), verbatim(SETTINGS))?;
    for command in root.get_subcommands() {
        let (man, mut body) = (clap_mangen::Man::new(command.clone()), Vec::<u8>::new());
        man.render_synopsis_section(&mut body)?;
        man.render_description_section(&mut body)?;
        man.render_options_section(&mut body)?;
        writeln!(page, ".SH {}", command.get_name().to_uppercase())?;
        for line in String::from_utf8_lossy(&body).lines() {
            writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
        }
    }
    Ok(())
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
