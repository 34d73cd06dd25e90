//! Takes archives apart, down to the files that hold GPU code.
//!
//! A compressed stream may hold a tar, a tar may hold packages, and a package (a zip or a static library) may hold
//! others. A tar inside another archive is not opened: as in a `.deb` or a container image, it is usually listed
//! with its checksum.

mod encode;
mod package;
mod stream;
mod tar;
mod tar_member;

pub use self::package::bundles;
pub use self::stream::rewrite;
