//! The paths by which the wrapper imports the editors, until it is regrouped too.

pub use crate::binary::host_object::{embed, share_unit_id};
pub use crate::binary::rebuild::FreedPages;
pub use crate::container::disk_file::shrink_output as mend;
pub use crate::container::shrink::bundles;
pub use crate::repack::options::{BundleForm as Compression, ShrinkOptions as Options};
