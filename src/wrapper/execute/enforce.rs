//! Reads what the compiler wrote: compresses whatever it left plain or unloadable, and refuses code
//! that is under the wrong label.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::link_inputs::PassedOn;
use crate::formats::bundle::{Bundle, BundleVersion, Zstd};
use crate::formats::plain_code::{self, Findings};
use crate::formats::{self, Code, Format, SyclImage, bitcode};
use crate::rewrite::{self, Compression, FreedPages, Options};
use crate::support::atomic::{self, AtomicFile};
use crate::support::span::Span;
use crate::support::{message, os};
use crate::wrapper::plan::{BundleCheck, Check, Labels};

/// Checks the GPU code in one output of a command, and mends it where that is possible.
pub fn run(output: &Path, check: &Check) -> Result<()> {
    let name = os::show(output);
    let not_compressed = || {
        let remedy =
            "use a compiler that compresses (clang 19 or later), or accept plain code with --guard-compress=off";
        format!("{name} was removed, because its GPU code could not be left compressed; {remedy}. The cause")
    };
    match check {
        Check::SyclImages => {
            Span::open(output).and_then(|data| sycl_images(output, &data)).with_context(not_compressed)
        }
        Check::LabelsOnly => match read_bundles(output) {
            Ok(Some(bundles)) => check_labels(&name, bundles.iter(), &PassedOn::by(None)),
            Ok(None) | Err(_) => Ok(()),
        },
        Check::Bundles(check) => {
            let Some(bundles) = read_bundles(output).with_context(not_compressed)? else {
                message::notice(format_args!(
                    "{name} is no kind of file that the guard reads, so its GPU code is not checked"
                ));
                return Ok(());
            };
            let passed_on = PassedOn::by(check.linked.as_ref());
            let unchecked = bundles.iter().filter(|bundle| check.labels == Labels::Check || bundle.packing.is_none());
            check_labels(&name, unchecked, &passed_on)?;
            let to_mend = bundles_to_mend(&name, &bundles, check, &passed_on);
            // Windows does not replace a file that is open.
            drop(bundles);
            mend(output, &to_mend, check).with_context(not_compressed)
        }
    }
}

/// Lets an object be linked with another that has the same unit id.
pub fn share(output: &Path) -> Result<()> {
    let edited = Span::open(output).and_then(|object| rewrite::share_unit_id(&object));
    let Some(edited) = edited.with_context(|| os::show(output))? else { return Ok(()) };
    let mut file = AtomicFile::create(output)?;
    edited.write_to(&mut file.file).with_context(|| atomic::cannot_write(output))?;
    // Windows does not replace a file that is open.
    drop(edited);
    file.commit(None)
}

/// For a link that has only gathered what other commands compiled.
pub fn warn_of_plain_code(output: &Path) {
    let Findings { plain, unread } = plain_code::find([output].into_iter().filter(|path| path.is_file()));
    if !plain.is_empty() {
        message::warning(format_args!(
            "{} holds uncompressed GPU code, from objects that the guard has not compiled; \
             compile those through the guard, or run `hipcc-guard shrink`",
            os::show(output)
        ));
    }
    if let Some((name, cause)) = unread.first() {
        message::notice(format_args!("the GPU code of {name} is not checked: {cause}"));
    }
}

/// The size of some bundles.
#[derive(Default)]
pub struct CodeSize {
    pub unpacked: u64,
    pub stored: u64,
}

/// The size of the bundles that the command wrote into an output, without those that a link only passed on.
pub fn own_code_size(output: &Path, check: &Check) -> CodeSize {
    let passed_on = PassedOn::by(match check {
        Check::Bundles(check) => check.linked.as_ref(),
        Check::LabelsOnly | Check::SyclImages => None,
    });
    let bundles = read_bundles(output).ok().flatten().unwrap_or_default();
    let mut size = CodeSize::default();
    for bundle in bundles.iter().filter(|bundle| !passed_on.contains(bundle)) {
        size.unpacked += bundle.unpacked_size;
        size.stored += bundle.data.len();
    }
    size
}

/// The bundles of an output; `None` if it is of no format that a HIP compile is known to write.
fn read_bundles(output: &Path) -> Result<Option<Vec<Bundle>>> {
    let data = Span::open(output)?;
    match Format::of_span(&data)? {
        Format::Bitcode => bitcode::bundles(&data).map(Some),
        Format::Elf | Format::Pe | Format::Coff | Format::Bundle | Format::CodeObject | Format::Archive => {
            rewrite::bundles(os::show(output), data).map(Some)
        }
        _ => Ok(None),
    }
}

/// Unpacks each bundle, and fails if the command itself wrote one that is damaged or mislabelled.
fn check_labels<'a>(name: &str, bundles: impl Iterator<Item = &'a Bundle>, passed_on: &PassedOn) -> Result<()> {
    for bundle in bundles {
        let fault = match bundle.check() {
            Ok(heads) => bundle.mislabelled(&heads).first().map(ToString::to_string),
            Err(error) => Some(format!("{error:#}")),
        };
        match fault {
            None => {}
            Some(fault) if passed_on.contains(bundle) => {
                message::warning(format_args!(
                    "{name} has wrong GPU code from one of its inputs: {fault}; compile that again"
                ));
            }
            Some(fault) => bail!(
                "{name} was removed, because the compiler wrote GPU code that cannot run: {fault}. \
                 clang-cl does that if /Fo reaches it, as through a script; name the output with /o there"
            ),
        }
    }
    Ok(())
}

/// The offsets of the bundles that are plain or of another version, except those that a link only passed on.
/// Those were compiled by other commands, whose user may have wanted them as they are.
fn bundles_to_mend(name: &str, bundles: &[Bundle], check: &BundleCheck, passed_on: &PassedOn) -> Vec<u64> {
    let mut offsets = Vec::new();
    let mut unloadable_inputs = 0;
    for bundle in
        bundles.iter().filter(|bundle| bundle.version() != Some(check.version.fitted_to(bundle.unpacked_size)))
    {
        match (bundle.version(), passed_on.contains(bundle)) {
            (None | Some(BundleVersion::V1), true) => unloadable_inputs += 1,
            (Some(_), true) => {}
            // A bundle that is the whole output, as from a device-only link, can grow.
            (Some(BundleVersion::V2), false) if check.linked.is_some() && bundle.data.origin() > 0 => {
                message::notice(format_args!(
                    "{name} keeps a bundle of version 2, since a linked file has no room for a longer header"
                ));
            }
            (_, false) => offsets.push(bundle.data.origin()),
        }
    }
    if unloadable_inputs > 0 {
        let remedy = "compile those through the guard, or run `hipcc-guard shrink`";
        message::warning(format_args!(
            "{name} has {unloadable_inputs} uncompressed or version 1 bundles from its inputs; {remedy}"
        ));
    }
    offsets
}

/// Compresses the bundles at these offsets.
fn mend(output: &Path, offsets: &[u64], check: &BundleCheck) -> Result<()> {
    if offsets.is_empty() {
        return Ok(());
    }
    let name = os::show(output);
    if Format::of_span(&Span::open(output)?)? == Format::Bitcode {
        message::warning(format_args!(
            "the compiler cannot compress the GPU code in {name} as version {}, and the guard cannot edit bitcode; \
             run `hipcc-guard shrink` on the linked file",
            check.version
        ));
        return Ok(());
    }
    let options = Options {
        compression: Compression::To(check.version),
        freed_pages: FreedPages::MayStay,
        select: &|bundle| offsets.contains(&bundle.data.origin()),
        // The build tool runs one of these per core already.
        ..Options::compressing(Zstd { level: check.level, threads: 1 })
    };
    tracing::info!("compressing {name} after the compiler");
    let account = rewrite::mend(output, &options)?;
    account.notices.iter().chain(account.side_effects.iter()).for_each(message::notice);
    Ok(())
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
