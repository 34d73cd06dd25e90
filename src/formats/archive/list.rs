//! Lists the members of an archive of any kind.

use anyhow::Result;

use super::kind::ArchiveKind;
use super::member::Listing;
use super::{ar, compressed, tar, zip};
use crate::support::span::Span;

/// A file that holds other files.
pub struct Archive<'a> {
    pub kind: ArchiveKind,
    /// Its path as reports show it, which its members' paths begin with.
    pub path: &'a str,
    pub data: &'a Span,
}

impl Archive<'_> {
    /// Hands each member to the listing's visitor, in the archive's own order.
    ///
    /// An error means that the rest cannot be listed. Damage that concerns one member alone comes as that
    /// member's content.
    pub fn list(&self, listing: &mut Listing) -> Result<()> {
        match self.kind {
            ArchiveKind::Ar => ar::list(self.path, self.data, listing),
            ArchiveKind::Zip => zip::list(self.path, self.data, listing),
            ArchiveKind::Tar => tar::list(self.path, &mut self.data.buffered(), listing),
            ArchiveKind::Compressed(compression) => compressed::list(self.path, self.data, compression, listing),
        }
    }
}
