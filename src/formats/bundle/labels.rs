//! Holds the label of each entry against the code in it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::code_object::{self, CodeObject};
use super::read::Bundle;
use super::target::{Mode, Target};

/// An entry whose code is for another GPU than its label says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mislabelled {
    /// The target id in the bundle's table, by which the runtime chooses.
    pub label: String,
    /// The target id in the code's ELF header.
    pub actual: String,
}

impl Bundle {
    /// The entries whose ELF header contradicts their label. `heads` is what [`Bundle::check`] returned. Bitcode and
    /// SPIR-V have no such header, and are not judged.
    pub fn mislabelled(&self, heads: &[Vec<u8>]) -> Vec<Mislabelled> {
        let mut found = Vec::new();
        for (entry, head) in self.code_by_position().into_iter().zip(heads) {
            let Some(code) = CodeObject::from_header(head) else { continue };
            let label = entry.arch();
            if contradicts(&label, &code.arch) {
                found.push(Mislabelled { label, actual: code.arch });
            }
        }
        found
    }
}

fn contradicts(label: &str, actual: &str) -> bool {
    // A label that is only a triple promises no processor.
    let Ok(label) = Target::parse(label) else { return false };
    // A header with an unknown processor may well be right for a label with an unknown one.
    let Ok(actual) = Target::parse(actual) else { return code_object::is_known_processor(&label.processor) };
    let opposed = |one: Option<Mode>, other: Option<Mode>| one.is_some() && other.is_some() && one != other;
    label.processor != actual.processor || opposed(label.xnack, actual.xnack) || opposed(label.sramecc, actual.sramecc)
}

impl fmt::Display for Mislabelled {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the entry for {} holds code for {}", self.label, self.actual)
    }
}
