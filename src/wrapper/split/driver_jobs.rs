//! How clang would build one unit, as far as a split compile must know in order to build the same.

use std::ffi::OsString;

use bstr::ByteSlice;

use crate::gpu::target::{self, Target};
use crate::support::os;
use crate::wrapper::toolchain::quirks::EMBED_BUNDLE;
use crate::wrapper::toolchain::{JobList, ListedJob};

/// Options of cc1 that name the output or the whole command, or write a file beside the output.
const TIED_TO_THE_WHOLE: [&str; 8] = [
    "-split-dwarf-file",
    "-coverage-notes-file",
    "-coverage-data-file",
    "-stack-usage-file",
    "-opt-record-file",
    "-dwarf-debug-flags",
    "-record-command-line",
    "-fembed-bitcode",
];

#[derive(Debug)]
pub struct DriverJobs {
    /// The ids in the bundle's table, in order. The first is the host's, whose entry is empty.
    pub entry_ids: Vec<Vec<u8>>,
    /// The target id of each entry after the first, as clang spells it.
    pub archs: Vec<String>,
    /// This system's name for an empty file.
    pub null_device: OsString,
    /// The unit id that clang would use.
    pub unit_id: Option<OsString>,
    /// `None` for a device-only compile.
    pub host: Option<HostJob>,
    /// The lines in which the driver, or a script such as hipcc, warns about the command.
    pub warnings: Vec<Vec<u8>>,
}

#[derive(Debug)]
pub struct HostJob {
    /// The option by which CodeView debug information names the object.
    pub object_name: Option<OsString>,
}

impl DriverJobs {
    /// Reads the answer to `-###`. `Err` says why these jobs cannot be run apart.
    pub fn read(output: &[u8]) -> Result<DriverJobs, &'static str> {
        const UNKNOWN_SHAPE: &str = "the compiler's jobs are not a compile and a link for each GPU, and then a bundle";
        let messages = || output.lines_with_terminator().filter(|line| !line.starts_with(b" \""));
        if messages().any(|line| line.contains_str("error: ")) {
            return Err("the compiler rejects the command");
        }
        let jobs = JobList::read(output).ok_or("the compiler lists no jobs")?;
        if jobs.use_new_driver() {
            return Err("the new offload driver links the GPU code itself");
        }
        let is_bundler = |job: &ListedJob| job.program.starts_with("clang-offload-bundler");
        let at = jobs.all().iter().position(is_bundler).ok_or(UNKNOWN_SHAPE)?;
        let (devices, bundler) = (&jobs.all()[..at], &jobs.all()[at]);
        let host = match &jobs.all()[at + 1..] {
            [] => None,
            [host] if host.has("-emit-obj") && host.has(EMBED_BUNDLE) => Some(host),
            _ => return Err(UNKNOWN_SHAPE),
        };
        let ids = bundler.joined("-targets=").next().ok_or(UNKNOWN_SHAPE)?;
        let entry_ids: Vec<Vec<u8>> = ids.split_str(",").map(as_in_table).collect();
        let archs: Vec<String> = entry_ids[1..].iter().map(|id| target::arch_of_id(&id.to_str_lossy())).collect();
        let is_compile_and_link = |pair: &[ListedJob]| pair[0].has("-fcuda-is-device") && pair[1].has("-flavor");
        let is_usual = entry_ids[0].starts_with(b"host-")
            && bundler.has("-bundle-align=4096")
            && archs.iter().all(|arch| Target::parse(arch).is_ok() && !target::is_spirv(arch))
            && devices.len() == 2 * archs.len()
            && devices.chunks_exact(2).all(is_compile_and_link);
        if !is_usual || archs.is_empty() {
            return Err(UNKNOWN_SHAPE);
        }
        let has_tied_option =
            |job: &ListedJob| TIED_TO_THE_WHOLE.iter().any(|option| job.joined(option).next().is_some());
        if jobs.all().iter().any(has_tied_option) {
            return Err("an option records the command, or writes a file beside the output");
        }
        if host.is_some_and(|host| host.joined("-fsanitize=").any(|list| list.contains_str("address"))) {
            return Err("an address sanitizer records the size of the bundle");
        }
        if host.is_some_and(|host| host.has("-aux-target-cpu")) {
            return Err("this compiler tells the host's job about a GPU");
        }
        let object_name = |host: &ListedJob| {
            let name = host.joined("-object-file-name=").next()?;
            Some(os::concat("-object-file-name=", os::from_bytes(name)))
        };
        Ok(DriverJobs {
            null_device: os::from_bytes(bundler.joined("-input=").next().ok_or(UNKNOWN_SHAPE)?),
            unit_id: devices[0].joined("-cuid=").next_back().map(os::from_bytes),
            host: host.map(|host| HostJob { object_name: object_name(host) }),
            warnings: warnings(messages().collect()),
            entry_ids,
            archs,
        })
    }
}

/// All that comes before clang's version line is a script's, and would be said again by each part.
fn warnings(messages: Vec<&[u8]>) -> Vec<Vec<u8>> {
    let version_at = messages.iter().position(|line| line.contains_str("clang version ")).unwrap_or(0);
    let (from_script, from_driver) = messages.split_at(version_at);
    let from_driver = from_driver.iter().filter(|line| line.contains_str("warning: "));
    from_script.iter().chain(from_driver).map(|line| line.to_vec()).collect()
}

/// An id as the bundler writes it: the kind, all four fields of the triple and the target id, even where they are
/// empty.
fn as_in_table(id: &[u8]) -> Vec<u8> {
    const FIELDS: usize = 6;
    let missing = FIELDS.saturating_sub(id.split_str("-").count());
    [id, &b"-".repeat(missing)].concat()
}
