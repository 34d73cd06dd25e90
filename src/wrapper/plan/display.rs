//! A plan as `explain` prints it.

use std::fmt::{self, Display, Formatter};

use super::steps::{BundleCheck, Check, CompilePlan, Depfile, PlanAction, Step};
use crate::support::os;

impl Display for CompilePlan {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.action {
            PlanAction::Forward(command) => writeln!(out, "forward: {command}")?,
            PlanAction::Refuse(message) => writeln!(out, "refuse:  {message}")?,
            PlanAction::TurnAway { notice, .. } => {
                writeln!(out, "end:     {}", notice.as_deref().unwrap_or("ccache gives up"))?
            }
            PlanAction::Run(stages) => {
                stages.iter().flat_map(|stage| &stage.steps).try_for_each(|step| step.fmt(out))?
            }
        }
        for reason in &self.remarks.reasons {
            writeln!(out, "why:     {reason}")?;
        }
        for notice in &self.remarks.notices {
            writeln!(out, "notice:  {notice}")?;
        }
        Ok(())
    }
}

impl Display for Step {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Step::Compile(compile) => writeln!(out, "run:     {}", compile.command),
            Step::Split(split) => {
                split.parts().try_for_each(|part| writeln!(out, "part:    {}", part.command))?;
                split.depfile.iter().try_for_each(|file| writeln!(out, "depfile: {}", os::show(&file.path)))
            }
            Step::Scan(file) => file.fmt(out),
            Step::List(listing) => listing.depfiles.iter().try_for_each(|file| file.fmt(out)),
            Step::Check { output, check: Check::Bundles(BundleCheck { version, .. }) } => {
                writeln!(out, "check:   {} holds compressed bundles of version {version}", os::show(output))
            }
            Step::Check { output, check: Check::SyclImages } => {
                writeln!(out, "check:   {} holds compressed images", os::show(output))
            }
            Step::Check { output, check: Check::LabelsOnly } => {
                writeln!(out, "check:   {} holds code for the GPUs on its labels", os::show(output))
            }
            Step::LookForPlainCode(output) => writeln!(out, "check:   {} holds no plain GPU code", os::show(output)),
            Step::Notice(notice) => writeln!(out, "notice:  {notice}"),
            Step::WriteDepfile(_) | Step::ShareUnitId(_) | Step::Append { .. } => Ok(()),
        }
    }
}

impl Display for Depfile {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for pass in self.passes() {
            writeln!(out, "pass:    {pass}")?;
        }
        writeln!(out, "depfile: {}", os::show(&self.path))
    }
}
