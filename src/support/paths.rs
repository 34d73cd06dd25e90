//! Paths as text with `/` between the parts, which is how files on disk and in archives can be compared.

use std::path::Path;

use super::os;

/// The one spelling under which a path is looked up: absolute, and without `.` and `..`.
pub fn key(path: &str) -> String {
    let absolute = std::path::absolute(Path::new(path));
    normalise(&absolute.map_or_else(|_| path.to_owned(), |absolute| os::slashed(&absolute)))
}

/// Resolves `.` and `..` by the text alone.
pub fn normalise(path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/') {
        match (part, parts.last()) {
            (".", _) | ("", Some(_)) => {}
            ("..", Some(last)) if !["..", ""].contains(last) => {
                parts.pop();
            }
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(folder, _)| folder)
}

pub fn name_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The number of leading parts that two paths have in common.
pub fn shared_depth(one: &str, other: &str) -> usize {
    one.split('/').zip(other.split('/')).take_while(|(one, other)| one == other).count()
}
