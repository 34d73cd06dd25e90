//! A file goes to the readers and the rewriter; anything else to the parsers of text.
#![no_main]

use hipcc_guard::fuzz;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzz::read(bytes);
    fuzz::rewrite(bytes);
    if bytes.len() < 1024 {
        fuzz::text(bytes);
    }
});
