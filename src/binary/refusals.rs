//! The refusals that several formats share.

use std::fmt::Display;

use anyhow::{Error, Result};

use crate::support::refusal::Refusal;

/// Refuses a file whose layout could hide a reference to its bundles.
pub fn not_understood(what: impl Display) -> Error {
    Refusal(format!("its layout is not fully understood: {what}; rebuild it through hipcc-guard instead")).into()
}

/// What happens to a signed file, whose signature any change would break.
#[derive(Clone, Copy, PartialEq)]
pub enum Signature {
    Refuse,
    Drop,
}

/// Refuses a file that has this kind of signature, unless the signature may be dropped.
pub fn check_may_drop(signature: Signature, kind: &str) -> Result<()> {
    match signature {
        Signature::Drop => Ok(()),
        Signature::Refuse => {
            let remedy = "give --drop-signature, and sign the result";
            Err(Refusal(format!("it has {kind}, which any change would break; {remedy}")).into())
        }
    }
}

/// How the refusal of a result that fails its proof begins.
pub const FAILED_PROOF: &str = "the result failed its own check, and was discarded";

pub fn failed_proof(error: Error) -> Error {
    Refusal(format!("{FAILED_PROOF}: {error:#}")).into()
}
