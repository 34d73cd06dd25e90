//! The two passes over a file.

use crate::support::span::Spool;

/// Why a file is being put together.
#[derive(Clone, Copy)]
pub enum Pass<'a> {
    /// Only to refuse what must be refused. The result is thrown away, so costly work is skipped.
    Trial,
    /// For real, with a spool for what has to be written out.
    Final(&'a Spool),
}
