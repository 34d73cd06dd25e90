//! Ranges of bytes that are read on demand, with every read checked.
//!
//! Files are read by position and never mapped: memory stays small whatever their size, and a file
//! that shrinks meanwhile gives an error and not a signal.

mod positioned;
mod range;
mod spool;
mod streams;

pub use self::range::{Reader, Record, Span};
pub use self::spool::{NO_ROOM, Spool};
pub use self::streams::{Tap, copy, same};
