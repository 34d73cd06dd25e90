//! The help text that clap cannot derive, and `completions` and `man`.

use std::io::Write;

use anyhow::Result;
use clap_complete::Shell;
use clap_mangen::Man;

use super::status::Status;
use crate::support::output;

pub const USAGE: &str = "hipcc-guard [--guard-...] COMPILER ARG...
       hip-guard [--guard-...] ARG...
       hipcc-guard <COMMAND>";

pub const SETTINGS: &str = "\
Wrapper settings (each is also a variable, such as HIPCC_GUARD_LEVEL; the flag wins):
  --guard-compiler=PATH             the real compiler for hip-guard
  --guard-rocm=PATH                 the ROCm root, in place of ROCM_PATH
  --guard-compress=on|off           default on; an explicit on also accepts a ROCm older than 6.2
  --guard-level=N                   zstd level, 1 to 22
  --guard-bundle-version=2|3        default 2, and 3 where 2 cannot hold the bundle
  --guard-deps=all|device-only|off  which compiles get the -M pass; default all
  --guard-split=on|off              compile and cache each architecture by itself; default off
  --guard-jobs=N|auto               how many of those run at once; default auto
  --guard-record=FILE               append one line of JSON for each command, for `stats`
  --guard-log=FILTER                info or debug, on stderr

Exit status: 0 fine; 1 a rule is broken; 2 wrong usage or unreadable input. As a wrapper: the compiler's.";

pub fn completions(shell: Shell, mut parser: clap::Command) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut parser, "hipcc-guard", &mut script);
    // For bash, clap_complete spells a program name with a hyphen in two ways that never match.
    output::print(String::from_utf8_lossy(&script).replace("hipcc__subcmd__guard", "hipcc__guard"))?;
    Ok(Status::Fine)
}

/// Prints one page, with a section for each subcommand.
pub fn man_page(parser: clap::Command) -> Result<Status> {
    let mut root = parser.disable_help_subcommand(true);
    root.build();
    let mut page = Vec::new();
    let man = Man::new(root.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    let verbatim = |text: &str| format!(".nf\n{}\n.fi\n", text.replace('-', "\\-"));
    write!(page, ".SH SYNOPSIS\n{}.SH SETTINGS\n{}", verbatim(&USAGE.replace("       ", "")), verbatim(SETTINGS))?;
    for command in root.get_subcommands() {
        let man = Man::new(command.clone());
        let mut body = Vec::new();
        man.render_synopsis_section(&mut body)?;
        man.render_description_section(&mut body)?;
        man.render_options_section(&mut body)?;
        writeln!(page, ".SH {}", command.get_name().to_uppercase())?;
        // The subcommand's own sections become paragraphs of this one.
        for line in String::from_utf8_lossy(&body).lines() {
            writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
        }
    }
    output::print(page)?;
    Ok(Status::Fine)
}
