//! What the rebuilder of an archive is given.

use crate::support::span::Span;

/// What becomes of one member.
pub struct Change {
    /// The member's [position](crate::formats::archive::Member::position) in its archive.
    pub position: u64,
    pub old_size: u64,
    /// Its new content; `None` if the member is dropped.
    pub data: Option<Span>,
}
