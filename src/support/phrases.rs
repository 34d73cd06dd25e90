//! Lists and counts as messages word them.

use std::fmt::Display;

/// How many items [`first_few`] names.
const MAX_NAMED: usize = 5;

/// The items with commas between them.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<String>>().join(", ")
}

/// The first few items, and the number of the others, of which there may be hundreds.
pub fn first_few<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let named = list(items.by_ref().take(MAX_NAMED));
    match items.count() {
        0 => named,
        others => format!("{named} and {others} more"),
    }
}

/// The sentence that names all but the first item, which a message is about; nothing if there are no others.
pub fn same_goes_for<T: Display>(items: &[T]) -> String {
    match items {
        [] | [_] => String::new(),
        [_, others @ ..] => format!(" The same goes for {}.", first_few(others)),
    }
}

/// A number with its noun, such as `1 file` or `2 files`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{ending}")
}
