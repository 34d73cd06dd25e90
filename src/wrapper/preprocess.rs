//! The guard's own runs of the preprocessor: the `-M` pass for a depfile, and the text of a unit for the host and for
//! every GPU, from which a cache's key is made.
//!
//! A cache makes its own key from clang's `-E`. That shows only the host's text under the new offload driver, and under
//! either driver it does not name the files of `#embed`. No run of clang reports those of `.incbin` and `.include` in
//! assembly.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::args::{
    Arg, CommandInput, Dialect, Headers, Invocation, Language, OptionRole, Side, Switch, looks_like_input,
};
use super::compress;
use super::depfile::syntax;
use super::process::{self, Command, EnvChange, Supervisor, TemporaryFiles, pool};
use super::request::Request;
use super::toolchain::{OVERRIDE_VARIABLE, Toolchain};
use crate::support::key::Key;
use crate::support::os;

pub const PREPROCESSING_FAILS: &str = "the source cannot be preprocessed for each side";
/// Why a unit with such a directive is not cached.
pub const ASSEMBLY_HIDES_FILES: &str = "no cache can tell which file an `.incbin` or `.include` in assembly reads";
/// How the options begin with which clang puts columns or checksums of the sources into the code.
/// They are looked for in every word, since they also count behind `-Xarch_` or `-Xclang`.
const RECORDING_POSITIONS: [&str; 10] =
    ["-g", "--debug", "/Z7", "/Zi", "-Z7", "-Zi", "-fsanitize", "-fcoverage", "-fprofile", "--coverage"];
/// Variables that make clang write logs, which the pass would write a second time.
const LOGGING_VARIABLES: [&str; 6] = [
    "CC_PRINT_HEADERS",
    "CC_PRINT_HEADERS_FORMAT",
    "CC_PRINT_OPTIONS",
    "CC_PRINT_PROC_STAT",
    "CC_PRINT_INTERNAL_STAT",
    "CC_LOG_DIAGNOSTICS",
];

/// The compile itself says all that there is to say.
const QUIET: [&str; 3] = ["-w", "-Qunused-arguments", "-fno-crash-diagnostics"];

/// The compile for one source, with every job's rule on stdout.
pub fn depfile_pass(request: &Request, source: &CommandInput, headers: Headers, extra: &[OsString]) -> Command {
    preprocessing(request, source, &depfile_pass_options(request, source, headers), extra)
}

fn depfile_pass_options(request: &Request, source: &CommandInput, headers: Headers) -> Vec<&'static str> {
    let call = &request.invocation;
    let list = match (call.dialect, headers) {
        (Dialect::Gnu, Headers::All) => "-M",
        (Dialect::Gnu, Headers::User) => "-MM",
        (Dialect::Cl, Headers::All) => "-clang:-M",
        (Dialect::Cl, Headers::User) => "-clang:-MM",
    };
    let mut options = [&["-c", list], &QUIET[..]].concat();
    if source.language == Language::Hip {
        // hipcc, which a script may hide, answers -M with --cuda-host-only; the later option wins.
        options.push(side_option(request.wanted_side()));
    } else if call.side() == Side::Device && source.language == Language::Host {
        // The new driver compiles such a source, but does not preprocess it.
        options.push("--cuda-host-only");
    }
    options.extend(for_every_job(&["-dependency-file", "-"]));
    options.extend(for_every_job(&rule_options(headers)));
    if call.has(OptionRole::DepMissing) {
        options.extend(for_every_job(&["-MG"]));
    }
    options
}

/// The driver gives depfile options to the host job alone; through `-Xclang` every job has them.
fn for_every_job(words: &[&'static str]) -> Vec<&'static str> {
    words.iter().flat_map(|word| ["-Xclang", word]).collect()
}

fn rule_options(headers: Headers) -> Vec<&'static str> {
    let system_headers = (headers == Headers::All).then_some("-sys-header-deps");
    ["-MT", syntax::PASS_TARGET].into_iter().chain(system_headers).collect()
}

/// The commands that print a source's preprocessed text for the host, and for every GPU.
fn text_of_each_side(request: &Request, source: &CommandInput, extra: &[OsString]) -> Vec<Command> {
    let mut extra = extra.to_vec();
    if request.env.has(OVERRIDE_VARIABLE) {
        // It may add `-MD`, and the depfile would be named after the source.
        extra.extend(["-MF", os::NULL_DEVICE].map(|word| request.invocation.dialect.spell_gnu(word)));
    }
    let side = request.wanted_side();
    let wanted = [Side::Host, Side::Device].into_iter().filter(|&one| side == one || side == Side::Both);
    wanted
        .map(|one| preprocessing(request, source, &[&["-E", side_option(one)], &QUIET[..]].concat(), &extra))
        .collect()
}

/// The command that prints the text for the one GPU that `extra` names, with its macro definitions and its warnings.
/// It may also write that GPU's rule to a file.
pub fn text_with_macros(
    request: &Request,
    source: &CommandInput,
    rule: Option<(Headers, &Path)>,
    extra: &[OsString],
) -> Command {
    let mut options = vec!["-E", side_option(Side::Device), "-Qunused-arguments", "-fno-crash-diagnostics"];
    options.extend(for_every_job(&["-dD"]));
    let mut extra = extra.to_vec();
    if let Some((headers, file)) = rule {
        options.extend(for_every_job(&rule_options(headers)));
        options.extend(["-Xclang", "-dependency-file", "-Xclang"]);
        extra.insert(0, file.into());
    }
    preprocessing(request, source, &options, &extra)
}

fn side_option(side: Side) -> &'static str {
    match side {
        Side::Host => "--cuda-host-only",
        Side::Device => "--cuda-device-only",
        Side::Both => "--cuda-compile-host-device",
    }
}

/// The compile for one source, cut down to what these options ask of the preprocessor.
fn preprocessing(request: &Request, source: &CommandInput, options: &[&str], extra: &[OsString]) -> Command {
    let call = &request.invocation;
    // A word that reads as a linker's input stays. It does no harm, and may be the value of an unknown option.
    let is_source = |arg: &Arg| call.inputs.iter().any(|input| input.arg == *arg && input.language != Language::Other);
    let drop = |arg: &Arg| match arg.role {
        OptionRole::Input | OptionRole::HostSource => {
            *arg != source.arg && (is_source(arg) || looks_like_input(&arg.value))
        }
        OptionRole::Cc1 => os::bytes(&arg.value).starts_with(b"-emit-"),
        OptionRole::Output
        | OptionRole::ClOutput(_)
        | OptionRole::Stop(_)
        | OptionRole::EmitLlvm
        | OptionRole::ListDeps(_) => true,
        OptionRole::SideEffect | OptionRole::NotForPass | OptionRole::BundleOutput(_) | OptionRole::Relocatable(_) => {
            true
        }
        _ => arg.role.is_about_depfile() || compress::is_compress_option(arg),
    };
    let added: Vec<OsString> = options.iter().map(OsString::from).chain(extra.iter().cloned()).collect();
    let mut command = request.command(request.direct_chain(), drop, &added);
    command.reads_stdin = source.is_stdin();
    // A launcher may run it in a sandbox that lacks the guard's directory.
    if command.chain.launchers.is_empty() {
        command.temporary_files = TemporaryFiles::WithTheGuards;
    }
    command.mark_active();
    command.env.extend(compress::without_compress_variable(request));
    command.env.extend(LOGGING_VARIABLES.iter().filter(|name| request.env.has(name)).map(EnvChange::remove));
    command
}

#[derive(Debug)]
pub struct Preprocessed {
    /// The text of every side, one after another.
    pub text: Vec<u8>,
    /// A digest of the files themselves if the code may depend on their blanks and comments, which the text lacks.
    pub layout: Option<String>,
    /// Whether a file has an `#embed` directive. The text holds the data, but not its file's name.
    pub embeds: bool,
}

impl Preprocessed {
    /// Preprocesses the source for each side. `Err` says why no key can be made.
    pub fn ask(
        request: &Request,
        toolchain: &Toolchain,
        source: &CommandInput,
        supervisor: &Supervisor,
    ) -> Result<Preprocessed, &'static str> {
        let commands = text_of_each_side(request, source, &toolchain.locating_options());
        let outputs =
            pool::run_all(&commands, request.cores_granted(), |command| process::capture(supervisor, command));
        supervisor.die_if_signalled();
        let mut text = Vec::new();
        for output in outputs {
            text.extend(output.filter(|output| output.status.success()).ok_or(PREPROCESSING_FAILS)?.stdout);
        }
        if assembly_reads_file(&text) {
            return Err(ASSEMBLY_HIDES_FILES);
        }
        let call = &request.invocation;
        let mut layout = records_positions(call, &text).then(Key::default);
        let mut embeds = false;
        for file in marked_files(&text).into_iter().map(|name| call.resolve(name)).filter(|path| path.is_file()) {
            let content = fs::read(file).or(Err(PREPROCESSING_FAILS))?;
            embeds |= has_embed_directive(&content);
            layout.iter_mut().for_each(|key| key.add_bytes("file", &content));
        }
        Ok(Preprocessed { text, layout: layout.map(Key::finish), embeds })
    }
}

fn records_positions(call: &Invocation, text: &[u8]) -> bool {
    let is_recording = |word: &[u8]| RECORDING_POSITIONS.iter().any(|start| word.starts_with(start.as_bytes()));
    call.has(OptionRole::Debug(Switch::On))
        || call.all_words().map(os::bytes).any(is_recording)
        || ["__builtin_COLUMN", "__builtin_source_location"].iter().any(|name| text.contains_str(name))
}

/// The files in the line markers, such as `# 1 "dir/a.h" 1`, in order of first appearance.
pub fn marked_files(text: &[u8]) -> Vec<PathBuf> {
    let mut seen: BTreeSet<&[u8]> = BTreeSet::new();
    let markers = text.lines().filter(|line| line.starts_with(b"# ") || line.starts_with(b"#line "));
    let names = markers.filter_map(|line| Some(line.split_once_str("\"")?.1.rsplit_once_str("\"")?.0));
    names.filter(|name| seen.insert(name)).map(|name| os::from_bytes(unescape(name)).into()).collect()
}

/// clang writes a name as a C string, with three octal digits for each byte that is not printable ASCII.
fn unescape(mut escaped: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    loop {
        let (byte, rest) = match escaped {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), rest)
            }
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
            [] => return name,
        };
        name.push(byte);
        escaped = rest;
    }
}

/// Also true of `__has_embed`, and of a comment that looks like either.
pub fn has_embed_directive(source: &[u8]) -> bool {
    source.find_iter("embed").any(|at| {
        let (before, after) = (&source[..at], &source[at + "embed".len()..]);
        let line = before.rsplit_once_str("\n").map_or(before, |(_, line)| line);
        let is_in_directive = line.contains(&b'#') || line.contains_str("%:");
        let is_whole_word = !after.first().is_some_and(|next| next.is_ascii_alphanumeric() || *next == b'_');
        is_whole_word && (is_in_directive || before.ends_with(b"__has_"))
    })
}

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::env::Env;
    use crate::wrapper::args::Family;

    #[test]
    fn debug_information_records_positions_however_clang_cl_is_asked_for_it() {
        let records = |option: &str| {
            records_positions(&Invocation::read(Family::ClangCl, &[option.into()], &Env::default()), b"")
        };
        assert_eq!(["/Z7", "-Zi", "/clang:-g", "/O2"].map(records), [true, true, true, false]);
    }
}
