//! Reads what the compiler wrote, and compresses whatever it left plain or unloadable.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use md5::{Digest, Md5};

use crate::formats::bundle::{Bundle, BundleVersion, Zstd};
use crate::formats::walk::{Event, Walker};
use crate::formats::{self, Code, Format, SyclImage};
use crate::rewrite::{self, Compression, FreedPages, Options, Signature, Tree};
use crate::support::message;
use crate::support::os;
use crate::support::span::{Span, Spool, Tap};
use crate::wrapper::plan::{Check, LinkInputs};

/// Checks the GPU code in one output of a command, and mends it where that is possible.
pub fn check(output: &Path, check: &Check) -> Result<()> {
    if !output.is_file() {
        return Ok(());
    }
    let result = Span::open(output).and_then(|data| match check {
        Check::Bundles { level, version, linked } => bundles(output, data, *level, *version, linked.as_ref()),
        Check::SyclImages => sycl_images(output, &data),
    });
    let remedy = "use a compiler that compresses (clang 19 or later), or accept plain code with --guard-compress=off";
    result.with_context(|| {
        format!(
            "{} was removed, because its GPU code could not be left compressed; {remedy}. The cause",
            os::show(output)
        )
    })
}

/// Compresses the bundles that are plain or of another version, except those that a link only passed on.
fn bundles(output: &Path, data: Span, level: i32, version: BundleVersion, linked: Option<&LinkInputs>) -> Result<()> {
    let spool = Spool::beside(output);
    let tree = Tree::read(&os::show(output), data, &spool)?;
    let is_wrong = |bundle: &Bundle| match bundle.version() {
        // A linked file has no room for a longer header, and every runtime that loads 3 loads 2.
        Some(BundleVersion::V2) if linked.is_some() => false,
        found => found != Some(version.fitted_to(bundle.unpacked_size)),
    };
    let wrong: Vec<&Bundle> =
        tree.leaves().into_iter().flat_map(|leaf| &leaf.bundles).filter(|bundle| is_wrong(bundle)).collect();
    if wrong.is_empty() {
        return Ok(());
    }
    // Those were compiled by other commands, whose user may have wanted them as they are.
    let foreign = linked.map(bundles_in_inputs).unwrap_or_default();
    let is_foreign = |bundle: &Bundle| !foreign.is_empty() && foreign.contains(&digest(bundle));
    let unloadable = wrong
        .iter()
        .filter(|bundle| bundle.version().is_none_or(|version| version == BundleVersion::V1) && is_foreign(bundle))
        .count();
    if unloadable > 0 {
        let remedy = "compile those through the guard, or run `hipcc-guard shrink`";
        message::warning(format_args!(
            "{} has {unloadable} uncompressed or version 1 bundles from its inputs; {remedy}",
            tree.path
        ));
    }
    let select = |bundle: &Bundle| is_wrong(bundle) && !is_foreign(bundle);
    // The build tool runs one of these per core already.
    let zstd = Zstd { level, threads: 1 };
    let options = Options {
        zstd,
        compression: Compression::To(version),
        keep: &[],
        signature: Signature::Refuse,
        freed_pages: FreedPages::MayStay,
        select: &select,
    };
    let result = rewrite::rewrite(&tree, &options, &spool, &|_| ())?;
    if result.data.is_some() {
        tracing::info!("compressing {} after the compiler", tree.path);
        for notice in &result.notices {
            message::notice(notice);
        }
        rewrite::store(tree, result, &options, output, fs::metadata(output)?.permissions())?;
    }
    Ok(())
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

/// Fails if no SYCL image was compressed although some should be, and warns if only some were.
fn sycl_images(output: &Path, data: &Span) -> Result<()> {
    let mut images: Vec<SyclImage> = Vec::new();
    formats::gpu_code(Format::of_span(data)?, data, &mut |code| {
        if let Code::Sycl(image) = code {
            images.push(image);
        }
        Ok(())
    })?;
    match images.iter().filter(|image| image.should_be_compressed()).count() {
        0 => {}
        plain if images.iter().any(|image| image.compressed) => {
            let cause = "objects built with -fno-sycl-rdc must be compiled through the guard too";
            message::warning(format_args!("{} has {plain} uncompressed SYCL images; {cause}", os::show(output)));
        }
        _ => bail!(
            "no SYCL image was compressed: this compiler was built without zstd, or its -fno-sycl-rdc objects without the guard"
        ),
    }
    Ok(())
}
