//! What each step of a rewrite is given, and what it hands back.

use anyhow::Result;

use super::account::{Account, Sizes};
use super::options::{KernelFiles, Options};
use crate::formats::archive::Budget;
use crate::formats::{Format, walk};
use crate::support::cores::Cores;
use crate::support::span::{Span, Spool};

/// A file on disk or in an archive.
#[derive(Clone)]
pub struct Input {
    /// Its path as messages show it.
    pub path: String,
    pub format: Format,
    pub data: Span,
    pub role: Role,
    /// The major version of the HIP runtime that the BLAS libraries around it are linked against.
    pub runtime_around: Option<u32>,
}

/// What a file's name and place say of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Ordinary,
    /// The user named it.
    Named,
    /// It is in a BLAS library's kernel folder.
    KernelFile,
    /// It is a kernel file that none of the kept GPUs can use.
    UnusedKernelFile,
    /// It must stay as it is. The plan that says so has given the reason.
    Untouchable,
}

/// What all the work on one file on disk shares.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub options: &'a Options<'a>,
    pub cores: &'a Cores,
    pub budget: &'a Budget,
    /// Where new bytes are kept until they are written.
    pub spool: &'a Spool,
}

/// The proved result for one file.
#[derive(Default)]
pub struct Outcome {
    /// The new file; `None` if nothing changes.
    pub data: Option<Span>,
    /// For a zip, a tar or a compressed stream, the size of what it holds.
    pub unpacked: Option<Sizes>,
    pub account: Account,
}

impl Input {
    pub fn new(path: String, data: Span) -> Result<Input> {
        Ok(Input { path, format: walk::format_of(&data)?, data, role: Role::Ordinary, runtime_around: None })
    }
}

impl Role {
    pub fn is_kernel_file(self) -> bool {
        matches!(self, Role::KernelFile | Role::UnusedKernelFile)
    }

    pub fn is_dropped(self, options: &Options) -> bool {
        self == Role::UnusedKernelFile && options.kernel_files == KernelFiles::Shrink
    }
}

impl Outcome {
    pub fn unchanged(account: Account) -> Outcome {
        Outcome { account, ..Outcome::default() }
    }

    /// The sizes of a file that had `old` bytes.
    pub fn sizes(&self, old: u64) -> Sizes {
        Sizes { old, new: self.data.as_ref().map_or(old, Span::len) }
    }

    /// Discards a result that is no smaller than the `old` bytes, unless it has a change that was asked for.
    pub fn if_worthwhile(mut self, old: u64) -> Outcome {
        if self.data.as_ref().is_some_and(|new| new.len() >= old) && !self.account.is_converted {
            self.data = None;
            self.unpacked = self.unpacked.map(|sizes| Sizes::unchanged(sizes.old));
            self.account.take_back_changes();
        }
        self
    }
}
