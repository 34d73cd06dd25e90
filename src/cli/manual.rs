//! The help text that clap cannot derive, and `completions` and `man`.

use std::io::Write;

use anyhow::Result;
use clap_complete::Shell;
use clap_mangen::Man;

use super::status::Status;
use crate::support::output;
use crate::wrapper::settings;

pub const USAGE: &str = "hipcc-guard [--guard-...] COMPILER ARG...
       hip-guard [--guard-...] ARG...
       hipcc-guard <COMMAND>";

/// What the help says after the subcommands.
pub fn settings_and_statuses() -> String {
    format!(
        "Wrapper settings (each is also a variable, such as HIPCC_GUARD_LEVEL; the flag wins):\n{}\n\
         Exit status: 0 fine; 1 a rule is broken; 2 wrong usage or unreadable input. As a wrapper: the compiler's.",
        settings::help()
    )
}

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
    write!(page, ".SH SYNOPSIS\n{}", verbatim(&USAGE.replace("       ", "")))?;
    write!(page, ".SH SETTINGS\n{}", verbatim(&settings_and_statuses()))?;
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
