//! The rewrite of a compiler's output.

use std::path::Path;

use anyhow::Result;

use super::store::{Date, Original};
use crate::rewrite::account::Account;
use crate::rewrite::options::Options;
use crate::support::cores::Cores;
use crate::support::os;
use crate::support::progress::Share;

/// Replaces a file that has just been written, if anything in it changes.
pub fn mend(output: &Path, options: &Options) -> Result<Account> {
    let path = dunce::canonicalize(output)?;
    let shown = os::show(output);
    let (original, input) = Original::open(&path, &shown)?;
    let outcome = original.rewrite(&input, &path, options, &Cores::new(options.zstd.threads), &Share::unwatched())?;
    let replacement = outcome.data.map(|new| original.replacement(&new, Date::Now)).transpose()?;
    // Windows does not replace a file that is open.
    drop(input);
    if let Some(replacement) = replacement {
        replacement.commit(None)?;
    }
    Ok(outcome.account)
}
