//! Naming those who need something, of whom there may be hundreds.

use std::fmt::Display;

use crate::gpu::target;

const MAX_NAMED: usize = 5;

/// The first few, and the number of the others.
pub fn list<T: Display>(needers: impl IntoIterator<Item = T>) -> String {
    let mut needers = needers.into_iter();
    let named = target::list(needers.by_ref().take(MAX_NAMED));
    match needers.count() {
        0 => named,
        others => format!("{named} and {others} more"),
    }
}

/// The sentence that names all but the first, about whom a message is; nothing if there are no others.
pub fn others<T: Display>(needers: &[T]) -> String {
    match needers {
        [] | [_] => String::new(),
        [_, others @ ..] => format!(" The same goes for {}.", list(others)),
    }
}
