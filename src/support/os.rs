//! Arguments, paths and variables as bytes, on every platform.

use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::path::Path;

use bstr::ByteSlice;

pub fn bytes<T: AsRef<OsStr> + ?Sized>(text: &T) -> &[u8] {
    text.as_ref().as_encoded_bytes()
}

#[cfg(unix)]
pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> OsString {
    std::os::unix::ffi::OsStringExt::from_vec(bytes.into())
}

/// LLVM's tools read and write UTF-8 on Windows.
#[cfg(not(unix))]
pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> OsString {
    String::from_utf8_lossy(&bytes.into()).into_owned().into()
}

/// A word such as `--option=` joined with a value in any encoding.
pub fn concat(prefix: &str, rest: impl AsRef<OsStr>) -> OsString {
    let mut joined = OsString::from(prefix);
    joined.push(rest);
    joined
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The name a program goes by: no folder, no Windows extension, lower case.
pub fn program_name(path: impl AsRef<OsStr>) -> String {
    let name: &OsStr = Path::new(&path).file_name().unwrap_or_default();
    let name: String = name.to_string_lossy().to_lowercase();
    [".exe", ".bat", ".cmd"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name).to_owned()
}

/// Whether the name stands for a stream or device, which is never replaced, removed or read back.
pub fn is_stream(path: &Path) -> bool {
    let is_in = |folder: &Path| {
        folder == Path::new("/dev")
            || folder == Path::new("/dev/fd")
            || (folder.starts_with("/proc") && folder.ends_with("fd"))
    };
    path == Path::new("-") || path.parent().is_some_and(is_in) || is_null_device(path)
}

/// This system's name for the file that is always empty.
pub const NULL_DEVICE: &str = if cfg!(windows) { "nul" } else { "/dev/null" };

pub fn is_null_device(path: &Path) -> bool {
    path == Path::new("/dev/null") || (cfg!(windows) && path.as_os_str().eq_ignore_ascii_case("nul"))
}

/// Text that is safe on one line of a terminal: control characters and invalid bytes are escaped.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for character in lossless(bytes).chars() {
        if character.is_control() { text.extend(character.escape_default()) } else { text.push(character) }
    }
    text
}

/// The bytes as text, with `\xNN` for each that is not UTF-8, so that distinct names stay distinct.
pub fn lossless(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// A path as reports hold it: whole, and with forward slashes on Windows too.
pub fn slashed(path: &Path) -> String {
    let text: String = lossless(bytes(path));
    if cfg!(windows) { text.replace('\\', "/") } else { text }
}

/// An argument or path as a message shows it.
pub fn show<T: AsRef<OsStr> + ?Sized>(text: &T) -> String {
    printable(bytes(text))
}

/// A file's Unix permissions, where files have such.
pub fn mode(metadata: &Metadata) -> Option<u32> {
    #[cfg(unix)]
    return Some(std::os::unix::fs::MetadataExt::mode(metadata));
    #[cfg(not(unix))]
    return Some(metadata).and(None);
}

/// The word as a POSIX shell reads it back. In single quotes, only the quote has a meaning. `shell_words` takes only
/// UTF-8.
pub fn shell_quoted(word: &[u8]) -> Vec<u8> {
    [b"'", &word.replace("'", r"'\''")[..], b"'"].concat()
}
