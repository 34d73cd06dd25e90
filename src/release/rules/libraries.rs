//! `--libs`: all that the binaries need beside them is there.

use super::policy::Policy;
use crate::release::libraries::folder::{Folder, Trouble, Unresolved};
use crate::release::model::{Report, Rule};

pub fn check(folders: &[Folder], policy: &Policy, report: &mut Report) {
    if !policy.libs {
        return;
    }
    for folder in folders {
        for import in folder.unresolved(&policy.extra_system) {
            unresolved_library(&import, report);
        }
    }
}

fn unresolved_library(import: &Unresolved, report: &mut Report) {
    let name = &import.name;
    match import.trouble {
        Trouble::Missing => {
            let remedy =
                format!("Bring it with `hipcc-guard gather`; if your users are sure to have it, give --system {name}.");
            let message = format!("it needs {name}, which is neither shipped nor a system library. {remedy}");
            report.violate(Rule::MissingLibrary, &import.needer, message);
        }
        Trouble::NotSearched => {
            let message = format!("{name} is shipped where its loader will not look; {}", import.search_remedy());
            report.note(&import.needer, message);
        }
    }
}
