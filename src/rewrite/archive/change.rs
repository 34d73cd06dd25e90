//! What the rebuilder of an archive is given.

use crate::support::span::{Span, Spool};

/// A member's new content.
pub struct Change {
    /// The member's [position](crate::formats::archive::Member::position) in its archive.
    pub position: u64,
    pub old_size: u64,
    pub data: Span,
}

/// Why a file is being put together.
#[derive(Clone, Copy)]
pub enum Pass<'a> {
    /// Only to refuse what must be refused. The result is thrown away, so costly work is skipped.
    Trial,
    /// For real, with a spool for what has to be written out.
    Final(&'a Spool),
}
