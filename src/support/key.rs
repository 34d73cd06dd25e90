//! Digests: of named values for a cache key, of files, and of one name for a large set of them.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use md5::{Digest, Md5};
use sha2::Sha256;

use super::env::Env;
use super::os;
use super::span::{Span, Tap};

/// Depends only on the names and values that are added, and on their order.
#[derive(Default)]
pub struct Key(Md5);

impl Key {
    pub fn add(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.add_bytes(name, os::bytes(&value));
    }

    pub fn add_bytes(&mut self, name: &str, value: &[u8]) {
        // With its length, no text can pass for two others.
        for part in [name.as_bytes(), value] {
            self.0.update((part.len() as u64).to_le_bytes());
            self.0.update(part);
        }
    }

    pub fn add_each(&mut self, name: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        for value in values {
            self.add(name, value);
        }
    }

    /// Adds those of the variables that are set, each under its own name.
    pub fn add_variables(&mut self, env: &Env, names: &[&str]) {
        for name in names {
            self.add_each(name, env.get(name));
        }
    }

    /// Sixteen hexadecimal digits.
    pub fn finish(self) -> String {
        os::hex(&self.0.finalize()[..8])
    }
}

/// A file's digest, as `sha256sum` prints it.
pub fn sha256(path: &Path) -> Result<String> {
    let mut hash = Sha256::new();
    Span::open(path)?
        .write_to(&mut Tap::new(io::sink(), |chunk| hash.update(chunk)))
        .with_context(|| os::show(path))?;
    Ok(os::hex(&hash.finalize()))
}

pub fn sha256_of_bytes(bytes: &[u8]) -> String {
    os::hex(&Sha256::digest(bytes))
}

/// Stands for a symbol's name, of which there are millions, each up to a kilobyte long. It is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NameHash(u64);

impl NameHash {
    pub fn of(name: &[u8]) -> NameHash {
        let mut hasher = DefaultHasher::new();
        hasher.write(name);
        NameHash(hasher.finish())
    }
}
