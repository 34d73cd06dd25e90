//! Files that hold other files. [`Archive::list`] is the one way to their members.

mod ar;
mod budget;
pub mod compressed;
mod kind;
mod list;
mod member;
mod sparse;
mod tar;
pub mod tar_layout;
mod thin;
pub mod zip;

pub use self::budget::Budget;
pub use self::kind::{ArchiveKind, Compression};
pub use self::list::Archive;
pub use self::member::{Content, Integrity, Listing, Member, Storage, member_path};
