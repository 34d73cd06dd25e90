//! What becomes of a rebuilt archive that fails its proof.

use anyhow::Result;

use crate::support::refusal::Refusal;

/// Turns a failed proof into a refusal.
pub fn discard_on_failure(proof: Result<()>) -> Result<()> {
    proof.map_err(|error| Refusal(format!("the result failed its own check, and was discarded: {error:#}")).into())
}
