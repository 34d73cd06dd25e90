//! The check of what the compiler wrote: compresses whatever it left plain or unloadable, and refuses code that is
//! under the wrong label. A link answers only for the bundles that it wrote, and not for those that it passed on.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use md5::{Digest, Md5};

use super::args::{Invocation, OptionRole};
use super::compile::Compile;
use super::plan::{PlanAction, Stage, Step};
use super::request::Request;
use super::settings::Compress;
use crate::binary::format::Format;
use crate::binary::rebuild::FreedPages;
use crate::binary::{bitcode, find};
use crate::container::plain_code::{self, PlainCode};
use crate::container::walk::{WalkEvent, Walker};
use crate::container::{disk_file, shrink};
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::compressed::BundleVersion;
use crate::gpu::bundle::plain::BundleEntry;
use crate::gpu::bundle::write::Zstd;
use crate::gpu::code::{Code, SyclImage};
use crate::gpu::rocm_support::Rocm;
use crate::gpu::target;
use crate::repack::options::{BundleForm, ShrinkOptions};
use crate::support::span::{Span, Tap};
use crate::support::{message, os};

/// What the output must be once the compiler has succeeded.
#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    Bundles(BundleCheck),
    /// The user wants no compression, so only this is checked: each entry's code is for the GPU on its label.
    LabelsOnly,
    SyclImages,
}

/// Every bundle is compressed, in this version. One that is not gets this level.
#[derive(Clone, Debug, PartialEq)]
pub struct BundleCheck {
    pub level: i32,
    pub version: BundleVersion,
    pub labels: Labels,
    /// For a link: where bundles that the command did not write may have come from.
    pub linked: Option<LinkInputs>,
    /// Whether a bundle with several generic targets may be compressed.
    pub may_mix_generic_targets: bool,
}

/// Whether a bundle is unpacked, to see that each entry's code is for the GPU on its label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Labels {
    Check,
    /// A guard did so before ccache stored the object, and a hit must stay quick.
    CheckedIfCompressed,
}

/// What a link reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkInputs {
    pub files: Vec<PathBuf>,
    /// The values of `-l`.
    pub libraries: Vec<OsString>,
    /// The values of `-L`.
    pub dirs: Vec<PathBuf>,
}

/// A step that checks each of the outputs, if there is something to check.
pub fn steps(check: Option<&Check>, outputs: &[PathBuf]) -> Vec<Step> {
    let Some(check) = check else { return Vec::new() };
    outputs.iter().map(|output| Step::Check { output: output.clone(), check: check.clone() }).collect()
}

/// Adds, to a link that would only be forwarded, a look at what it has made of objects that the guard may never have
/// seen. The CMake files ask for that. A device link has a check of its own.
pub fn with_link_check(request: &Request, action: PlanAction) -> PlanAction {
    // CMake makes a static library in three commands: it removes the old one, runs `ar`, and adds an index.
    let program = os::program_name(&request.chain.compiler);
    let only_assists =
        program.contains("ranlib") || request.invocation.line.words.starts_with(&["-E".into(), "rm".into()]);
    let is_wanted = !only_assists && request.settings.compress != Compress::Off && !request.is_below_another_guard();
    match (action, &request.settings.links) {
        (PlanAction::Forward(command), Some(output)) if is_wanted => PlanAction::Run(vec![
            Stage::in_turn(vec![Step::Compile(Compile::new(command, Vec::new()))]),
            Stage::in_turn(vec![Step::LookForPlainCode(output.clone())]),
        ]),
        (action, _) => action,
    }
}

pub fn link_inputs(call: &Invocation) -> LinkInputs {
    let mut files: Vec<PathBuf> = call.inputs.iter().map(|input| call.resolve(&input.path)).collect();
    for list in call.values(OptionRole::LinkerArgs) {
        files.extend(os::bytes(list).split_str(",").map(|word| call.resolve(os::from_bytes(word))));
    }
    LinkInputs {
        files,
        libraries: call.values(OptionRole::Library).map(OsStr::to_owned).collect(),
        dirs: call.values(OptionRole::LibraryPath).map(|dir| call.resolve(dir)).collect(),
    }
}

/// Checks the GPU code in one output of a command, and fixes it where that is possible.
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
            let Some(mut bundles) = read_bundles(output).with_context(not_compressed)? else {
                message::notice(format_args!(
                    "{name} is no kind of file that the guard reads, so its GPU code is not checked"
                ));
                return Ok(());
            };
            let passed_on = PassedOn::by(check.linked.as_ref());
            let unchecked = bundles.iter().filter(|bundle| check.labels == Labels::Check || bundle.packing.is_none());
            check_labels(&name, unchecked, &passed_on)?;
            if !check.may_mix_generic_targets {
                spare_generic_targets(&name, &mut bundles, &passed_on)?;
            }
            let offsets = bundles_to_recompress(&name, &bundles, check, &passed_on);
            // Windows does not replace a file that is open.
            drop(bundles);
            recompress(output, &offsets, check).with_context(not_compressed)
        }
    }
}

/// The bundles of an output; `None` if it is of no format that a HIP compile is known to write.
fn read_bundles(output: &Path) -> Result<Option<Vec<Bundle>>> {
    let data = Span::open(output)?;
    match Format::of_span(&data)? {
        Format::Bitcode => bitcode::bundles(&data).map(Some),
        Format::Elf | Format::Pe | Format::Coff | Format::Bundle | Format::CodeObject | Format::Archive => {
            shrink::bundles(os::show(output), data).map(Some)
        }
        _ => Ok(None),
    }
}

/// Unpacks each bundle, and fails if the command itself wrote one that is damaged or mislabelled.
fn check_labels<'a>(name: &str, bundles: impl Iterator<Item = &'a Bundle>, passed_on: &PassedOn) -> Result<()> {
    for bundle in bundles {
        let fault = match bundle.check() {
            Ok(code) => bundle.mislabelled(&code.heads).first().map(ToString::to_string),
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

/// Why several generic targets are not compressed, and what to do about it.
pub fn generic_targets_advice() -> String {
    format!(
        "runtimes older than ROCm {first} confuse the generic targets in a compressed bundle. Name each GPU instead, \
         or give --guard-compress=on if the code will run on ROCm {first} or later",
        first = Rocm::FIRST_WITH_COMPRESSED_GENERIC_TARGETS
    )
}

/// Takes the bundles with several generic targets out of those that may be compressed, and fails if the compiler has
/// compressed one. A command need not name its targets: a link can take them from its objects.
fn spare_generic_targets(name: &str, bundles: &mut Vec<Bundle>, passed_on: &PassedOn) -> Result<()> {
    let is_spared = |bundle: &mut Bundle| {
        let archs: Vec<String> = bundle.device_entries().map(BundleEntry::arch).collect();
        target::has_several_generic_targets(archs.iter().map(String::as_str)) && !passed_on.contains(bundle)
    };
    let spared: Vec<Bundle> = bundles.extract_if(.., is_spared).collect();
    if spared.iter().any(|bundle| bundle.packing.is_some()) {
        bail!(
            "{name} was removed, because {}. With --offload-arch for each target in this command, the guard leaves \
             the code uncompressed",
            generic_targets_advice()
        );
    }
    if !spared.is_empty() {
        message::notice(format_args!("the GPU code of {name} stays uncompressed: {}", generic_targets_advice()));
    }
    Ok(())
}

/// The offsets of the bundles that are plain or of another version, except those that a link only passed on.
/// Those were compiled by other commands, whose user may have wanted them as they are.
fn bundles_to_recompress(name: &str, bundles: &[Bundle], check: &BundleCheck, passed_on: &PassedOn) -> Vec<u64> {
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
fn recompress(output: &Path, offsets: &[u64], check: &BundleCheck) -> Result<()> {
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
    let options = ShrinkOptions {
        compression: BundleForm::To(check.version),
        freed_pages: FreedPages::MayStay,
        select: &|bundle| offsets.contains(&bundle.data.origin()),
        // The build tool runs one of these per core already.
        ..ShrinkOptions::compressing(Zstd { level: check.level, threads: 1 })
    };
    tracing::info!("compressing {name} after the compiler");
    let stats = disk_file::shrink_output(output, &options)?;
    stats.notices.iter().chain(stats.side_effects.iter()).for_each(message::notice);
    Ok(())
}

/// Fails if no SYCL image was compressed although some should be, and warns if only some were.
fn sycl_images(output: &Path, data: &Span) -> Result<()> {
    let mut images: Vec<SyclImage> = Vec::new();
    find::gpu_code(Format::of_span(data)?, data, &mut |code| {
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

/// For a link that has only gathered what other commands compiled.
pub fn warn_of_plain_code(output: &Path) {
    let PlainCode { plain, unread } = plain_code::find([output].into_iter().filter(|path| path.is_file()));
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

/// The bundles in a link's inputs, which it only passes on. They are read only if a question is asked.
struct PassedOn<'a> {
    /// `None` for a command that links nothing.
    inputs: Option<&'a LinkInputs>,
    digests: OnceCell<HashSet<Vec<u8>>>,
}

impl<'a> PassedOn<'a> {
    fn by(inputs: Option<&'a LinkInputs>) -> PassedOn<'a> {
        PassedOn { inputs, digests: OnceCell::new() }
    }

    fn contains(&self, bundle: &Bundle) -> bool {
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
    let libraries =
        inputs.libraries.iter().flat_map(|library| inputs.dirs.iter().map(move |dir| dir.join(file_name(library))));
    let paths: Vec<PathBuf> = inputs.files.iter().cloned().chain(libraries).filter(|path| path.is_file()).collect();
    let mut digests: HashSet<Vec<u8>> = HashSet::new();
    let mut visit = |event: WalkEvent| {
        let WalkEvent::File(file) = event else { return };
        let _ = find::gpu_code(file.format, &file.data, &mut |code| {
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
