//! Reads files and folders, and stores the results. Each file is wholly old or wholly new at every moment.

mod debug_file;
mod entries;
mod new_folder;
mod release;
mod single;
mod store;
mod survey;

pub use self::release::{Destination, shrink};
pub use self::single::mend;
pub use self::store::Shrunk;
