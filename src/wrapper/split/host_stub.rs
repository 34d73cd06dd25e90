//! Keeps a GPU's part from compiling the host's code too.
//!
//! Under the new offload driver, only a compile of both sides gives a GPU the code that the whole command would. So
//! such a part is an ordinary `-c`, whose host job is made to read a stub in place of the source. The options for that
//! hold temporary paths, so they are added by the last guard before clang, where no cache sees them.

use std::ffi::OsString;

use bstr::ByteSlice;

use crate::support::os;
use crate::wrapper::request::Request;

/// clang embeds the bundle only in an object that has a kernel or a device variable.
pub const SOURCE: &str = "__attribute__((device)) int hipcc_guard_stub;\n";
/// Skips the header that clang puts before every HIP source, which takes half a second.
const SKIP_RUNTIME_HEADER: &str = ",-D__CLANG_HIP_RUNTIME_WRAPPER_H__";
/// Parts of the options that put a header of the user's there too, which may need that one.
const FORCING_A_HEADER: [&str; 4] = ["-include", "-imacros", "/FI", "-FI"];

/// Empty unless the command is such a part, and the paths can be spelled. Without them it is only slower.
pub fn options(request: &Request) -> Vec<OsString> {
    let call = &request.invocation;
    let (Some(stub), [source]) = (&request.handoff.host_stub, &call.inputs[..]) else { return Vec::new() };
    let paths = [os::bytes(&source.path), os::bytes(stub)];
    if paths.iter().any(|path| path.find_byteset(b",;").is_some()) {
        return Vec::new();
    }
    let mut for_cc1 = os::concat("-Wp,-w,-remap-file,", os::from_bytes(paths.join(&b';')));
    let forces_header = |word: &OsString| {
        let word = os::bytes(word);
        !word.starts_with(b"-I") && FORCING_A_HEADER.iter().any(|option| word.contains_str(option))
    };
    if !call.all_words().any(forces_header) {
        for_cc1.push(SKIP_RUNTIME_HEADER);
    }
    vec![call.dialect.spell_gnu("-Xarch_host"), call.dialect.spell_gnu(for_cc1)]
}
