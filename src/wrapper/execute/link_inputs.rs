//! Tells the bundles that a link only passed on from those that it wrote.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use md5::{Digest, Md5};

use crate::formats::bundle::Bundle;
use crate::formats::walk::{Event, Walker};
use crate::formats::{self, Code};
use crate::support::os;
use crate::support::span::Tap;
use crate::wrapper::plan::LinkInputs;

/// The bundles in a link's inputs, which are read only if a question is asked.
pub struct PassedOn<'a> {
    /// `None` for a command that links nothing.
    inputs: Option<&'a LinkInputs>,
    digests: OnceCell<HashSet<Vec<u8>>>,
}

impl<'a> PassedOn<'a> {
    pub fn by(inputs: Option<&'a LinkInputs>) -> PassedOn<'a> {
        PassedOn { inputs, digests: OnceCell::new() }
    }

    pub fn contains(&self, bundle: &Bundle) -> bool {
        let digests = self.digests.get_or_init(|| self.inputs.map(bundles_in_inputs).unwrap_or_default());
        !digests.is_empty() && digests.contains(&digest(bundle))
    }
}

/// What tells a bundle from any other.
fn digest(bundle: &Bundle) -> Vec<u8> {
    let mut hash = Md5::new();
    let _ = bundle.data.write_to(&mut Tap::new(io::sink(), |chunk| hash.update(chunk)));
    hash.finalize().to_vec()
}

/// The digests of the bundles in a link's inputs. An input that cannot be read was the linker's to complain
/// about.
fn bundles_in_inputs(inputs: &LinkInputs) -> HashSet<Vec<u8>> {
    let file_name = |library: &OsString| match os::bytes(library).strip_prefix(b":") {
        Some(exact) => os::from_bytes(exact),
        None => os::from_bytes([b"lib", os::bytes(library), b".a"].concat()),
    };
    let libraries = inputs
        .libraries
        .iter()
        .flat_map(|library| inputs.folders.iter().map(move |folder| folder.join(file_name(library))));
    let paths: Vec<PathBuf> = inputs.files.iter().cloned().chain(libraries).filter(|path| path.is_file()).collect();
    let mut digests: HashSet<Vec<u8>> = HashSet::new();
    let mut visit = |event: Event| {
        let Event::File(file) = event else { return };
        let _ = formats::gpu_code(file.format, &file.data, &mut |code| {
            if let Code::Bundle(bundle) = code {
                digests.insert(digest(&bundle));
            }
            Ok(())
        });
    };
    let mut walker = Walker::new(&mut visit);
    for path in &paths {
        walker.input(path);
    }
    digests
}
