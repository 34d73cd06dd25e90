//! `SHA256SUMS`, as `sha256sum` writes and checks it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;

use crate::support::key::sha256;
use crate::support::{atomic, os};

const FILE: &str = "SHA256SUMS";

/// Writes the sums of these files, whose paths start from `folder`. The line of another file stays if it still holds,
/// so that several runs may share a folder. Returns the paths that are listed.
pub fn write(folder: &Path, mut sums: BTreeMap<PathBuf, String>) -> Result<Vec<PathBuf>> {
    let file = folder.join(FILE);
    for line in fs::read(&file).unwrap_or_default().lines() {
        let Some((sum, [b' ' | b'*', name @ ..])) = line.split_once_str(" ") else { continue };
        let name = PathBuf::from(os::from_bytes(name));
        if !sums.contains_key(&name)
            && folder.join(&name).is_file()
            && let Some(sum) = sha256(&folder.join(&name)).ok().filter(|now| now.as_bytes() == sum)
        {
            sums.insert(name, sum);
        }
    }
    let lines: Vec<Vec<u8>> = sums.iter().map(|(name, sum)| line_for(name, sum)).collect();
    atomic::write(&file, &lines.concat())?;
    Ok(sums.into_keys().collect())
}

/// A line whose name has escapes begins with a backslash.
fn line_for(name: &Path, sum: &str) -> Vec<u8> {
    let name = bstr::join("/", name.iter().map(os::bytes));
    let escaped = name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r");
    let start: &[u8] = if escaped == name { b"" } else { b"\\" };
    [start, sum.as_bytes(), b"  ", &escaped, b"\n"].concat()
}
