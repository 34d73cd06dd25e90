//! A plan as `explain` prints it.

use std::fmt::{self, Display, Formatter};

use super::{Action, Check, Command, Depfile, Plan};
use crate::support::os;

impl Display for Plan {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.action {
            Action::Forward(command) => writeln!(out, "forward: {command}")?,
            Action::Refuse(message) => writeln!(out, "refuse:  {message}")?,
            Action::List { depfiles, .. } => write_depfiles(out, depfiles)?,
            Action::Compile(job) => {
                writeln!(out, "run:     {}", job.command)?;
                write_depfiles(out, &job.depfiles)?;
                for output in &job.outputs {
                    match &job.check {
                        Some(Check::Bundles { version, .. }) => {
                            writeln!(
                                out,
                                "check:   {} holds compressed bundles of version {version}",
                                os::show(output)
                            )?;
                        }
                        Some(Check::SyclImages) => {
                            writeln!(out, "check:   {} holds compressed images", os::show(output))?
                        }
                        None => {}
                    }
                }
            }
        }
        self.reasons.iter().try_for_each(|reason| writeln!(out, "why:     {reason}"))?;
        self.notices.iter().try_for_each(|notice| writeln!(out, "notice:  {notice}"))
    }
}

fn write_depfiles(out: &mut Formatter<'_>, depfiles: &[Depfile]) -> fmt::Result {
    for file in depfiles {
        file.rules.iter().flat_map(|rule| &rule.passes).try_for_each(|pass| writeln!(out, "pass:    {pass}"))?;
        writeln!(out, "depfile: {}", os::show(&file.path))?;
    }
    Ok(())
}

/// As a POSIX shell would take it.
impl Display for Command {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let removed: Vec<String> =
            self.env.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| format!("-u {name} ")).collect();
        if !removed.is_empty() {
            write!(out, "env {}", removed.concat())?;
        }
        for (name, value) in self.env.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
            write!(out, "{name}={} ", shell_words::quote(&os::show(value)))?;
        }
        let args = self.args.iter().map(|piece| piece.word().map_or("@EDITED-RESPONSE-FILE".to_owned(), os::show));
        let words = self.chain.words().map(os::show).chain(args).map(|word| {
            // An `=` needs no quotes in an option.
            let is_plain: bool = word.starts_with('-') && !shell_words::quote(&word.replace('=', "")).starts_with('\'');
            if is_plain { word } else { shell_words::quote(&word).into_owned() }
        });
        write!(out, "{}", words.collect::<Vec<String>>().join(" "))
    }
}
