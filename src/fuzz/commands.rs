//! Properties of the text that the wrapper reads.

use crate::support::env::Env;
use crate::support::os;
use crate::wrapper::depfile::{self, Style};
use crate::wrapper::driver::response::{self, Quoting};
use crate::wrapper::driver::{Chain, Invocation};
use crate::wrapper::plan::{self, Request};
use crate::wrapper::toolchain::Toolchain;
use std::ffi::OsString;

/// Response files, depfiles, and command lines.
pub fn check(bytes: &[u8]) {
    let decoded: Vec<u8> = crate::support::text::decode(bytes.to_vec()).unwrap_or_default();
    for quoting in [Quoting::Gnu, Quoting::Windows] {
        let mut words: Vec<Vec<u8>> = response::split(&decoded, quoting);
        words.retain(|word| quoting == Quoting::Windows || !word.is_empty());
        assert_eq!(response::split(&response::join(words.iter().map(Vec::as_slice), quoting), quoting), words);
    }
    let style = Style { targets: vec![b"t".to_vec()], phony: true, nmake: false };
    depfile::render(&style, &depfile::parse(bytes), &[]);

    // Words that name files are left out, so that no file of the machine is read.
    let reads_file =
        |word: &Vec<u8>| word.starts_with(b"@") || word.ends_with(b"config") || os::contains(word, b"--config");
    let words: Vec<OsString> =
        response::split(bytes, Quoting::Gnu).into_iter().filter(|word| !reads_file(word)).map(os::from_bytes).collect();
    if let Some((chain, args)) = Chain::split(&words) {
        let invocation: Invocation = Invocation::read(chain.family(), args, &Env::default());
        let request =
            Request { chain, invocation, settings: Default::default(), env: Env::default(), reentered: false };
        assert!(!plan::plan(&request, &Toolchain::default()).to_string().is_empty());
    }
}
