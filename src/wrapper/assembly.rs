//! Finds `.incbin` and `.include` in the assembly that a C++ text holds. clang does not report the files that those read.

use bstr::ByteSlice;

/// Why a unit with such a directive is not cached.
pub const ASSEMBLY_HIDES_FILES: &str = "no cache can tell which file an `.incbin` or `.include` in assembly reads";

/// Whether the text may have such a directive. One in a comment counts too.
pub fn assembly_reads_file(text: &[u8]) -> bool {
    !after_directives(text).is_empty()
}

/// The names that stand right behind the directives. One that a macro supplies is not among them.
pub fn assembly_files(text: &[u8]) -> Vec<&[u8]> {
    fn name(mut rest: &[u8]) -> Option<&[u8]> {
        // Past blanks, escaped tabs, and the quotes between two string literals.
        while let [b' ' | b'\t' | b'"', after @ ..] | [b'\\', b't' | b'"', after @ ..] = rest {
            rest = after;
        }
        Some(&rest[..rest.find_byteset(b"\\\"\n")?]).filter(|name| !name.is_empty())
    }
    after_directives(text).into_iter().filter_map(name).collect()
}

/// The rest of the text behind each directive.
fn after_directives(text: &[u8]) -> Vec<&[u8]> {
    let lower_case = text.to_ascii_lowercase();
    let after = |directive: &'static str| lower_case.find_iter(directive).map(move |at| &text[at + directive.len()..]);
    // C++ has members named `include`, but none is followed by a quote or an escape.
    let includes = after(".include").filter(|rest| matches!(rest.trim_ascii_start(), [b'"' | b'\\', ..]));
    after(".incbin").chain(includes).collect()
}
