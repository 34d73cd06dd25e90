//! Standing in front of ccache, and both ends of its call back. docs/design.md explains that.
//!
//! The guard has ccache call a second guard wherever it would run the compiler. That one preprocesses for every side,
//! so that ccache knows all that the unit reads. After a miss it compiles, so that ccache stores the compressed object
//! and the complete depfile, and a hit runs neither the pass nor zstd.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::Result;
use bstr::ByteSlice;

use super::key;
use super::not_cached;
use super::outer::OuterCache;
use crate::support::env::Env;
use crate::support::{message, os};
use crate::wrapper::args::{Arg, CommandInput, Headers, Invocation, OptionRole, Phase, quietly};
use crate::wrapper::check::{self, BundleCheck, Check, Labels};
use crate::wrapper::compile::{self, Compile};
use crate::wrapper::compress::{self, CompressPlan};
use crate::wrapper::depfile::DepPass;
use crate::wrapper::execute::Executed;
use crate::wrapper::handoff::{Handoff, Reentry};
use crate::wrapper::plan::{Facts, Remarks, Stage, Step};
use crate::wrapper::process::{self, EnvChange};
use crate::wrapper::request::{Call, Caller, Request};
use crate::wrapper::settings::Deps;
use crate::wrapper::split::SplitDir;
use crate::wrapper::{preprocess, unit_id};

/// Set if ccache goes by the depfile, and does not preprocess.
const DEPEND_VARIABLE: &str = "CCACHE_DEPEND";
const NO_DEPEND_VARIABLE: &str = "CCACHE_NODEPEND";
/// The status by which the second guard tells the first that all is well, and tells ccache that the compile failed.
const DONE_BUT_NOT_TO_BE_STORED: u8 = 113;
/// The variables through which a build tool names its jobserver.
const JOBSERVER_VARIABLES: [&str; 3] = ["CARGO_MAKEFLAGS", "MAKEFLAGS", "MFLAGS"];

/// A compile through ccache, and the check of what that returns. With a `split_dir`, a miss is split.
pub fn stages(
    request: &Request,
    facts: &Facts,
    compression: &CompressPlan,
    pass: DepPass,
    split_dir: Option<&SplitDir>,
    remarks: &mut Remarks,
) -> Vec<Stage> {
    let call = &request.invocation;
    remarks.reason(match reason_not_to_store(call) {
        Some(reason) => format!("ccache: the output is correct, but ccache does not store it, because {reason}"),
        None => "ccache: calls the guard back on a miss, with the guard's settings in its key".to_owned(),
    });
    let mut withheld = call.spelled(compress::is_compress_option);
    let mut key = key::of_guarded_compile(request, facts);
    key.add_each("added", &compression.flags);
    key.add_each("withheld", &withheld);
    let key = key::option(key, call.dialect);
    // ccache may respell paths, which would leave clang nothing else to tell the ids of two units apart by.
    withheld.extend(unit_id::must_be_unique(call).then(|| key.clone()));

    let mut added = [quietly(&facts.toolchain.locating_options()), vec![key]].concat();
    // ccache does not know the long names of these two, and would store no depfile.
    let has_long_name = |arg: &Arg| {
        matches!(arg.role, OptionRole::WriteDeps(_))
            && call.spelled(|other| other == arg).iter().any(|word| os::bytes(word).starts_with(b"--"))
    };
    for arg in call.args.iter().filter(|arg| has_long_name(arg)) {
        added.push(if arg.role == OptionRole::WriteDeps(Headers::All) { "-MD" } else { "-MMD" }.into());
    }
    // For a split compile, preprocessing for every GPU would cost more than fetching all the parts. Depend mode goes by
    // a depfile instead, which must then be the guard's and have the system's headers too.
    let can_depend = request.settings.deps == Deps::All && pass != DepPass::Run(Headers::User);
    let temporary = match split_dir.filter(|_| can_depend && !request.env.has(NO_DEPEND_VARIABLE)) {
        Some(split_dir) => {
            if pass != DepPass::Run(Headers::All) {
                added.extend(["-MD".into(), "-MF".into(), split_dir.file("whole.d").into()]);
            }
            vec![EnvChange::set(DEPEND_VARIABLE, "1")]
        }
        None => vec![EnvChange::remove(DEPEND_VARIABLE), EnvChange::set(NO_DEPEND_VARIABLE, "1")],
    };
    let drop = |arg: &Arg| compress::is_compress_option(arg) || has_long_name(arg);
    let mut command = request.command(request.chain.clone(), drop, &added);
    command.env.extend(callback_variables(request, &withheld, temporary));
    command.env.extend(split_dir.into_iter().flat_map(|split_dir| split_variables(request, split_dir)));
    command.mark_active();
    let check = match compression.check.clone() {
        Some(Check::Bundles(check)) => {
            Some(Check::Bundles(BundleCheck { labels: Labels::CheckedIfCompressed, ..check }))
        }
        Some(Check::LabelsOnly) => None,
        other => other,
    };
    let outputs = compile::file_outputs(call);
    let checks = check::steps(check.as_ref(), &outputs);
    vec![
        Stage::in_turn(vec![Step::Compile(Compile {
            other_success: Some(DONE_BUT_NOT_TO_BE_STORED),
            ..Compile::new(command, outputs)
        })]),
        Stage::in_turn(checks),
    ]
}

/// Why ccache will not cache the command, as far as that is known beforehand.
fn reason_not_to_store(call: &Invocation) -> Option<&'static str> {
    let saves_temps = call
        .spelled(|arg| arg.role == OptionRole::SideEffect)
        .iter()
        .any(|word| os::bytes(word).contains_str("save-temps"));
    if call.inputs.len() > 1 {
        Some("the command has several inputs")
    } else if call.inputs.iter().any(CommandInput::is_stdin) || call.outputs().iter().any(|path| path == Path::new("-"))
    {
        Some("the source or the output is a stream")
    } else if call.phase() == Phase::Link {
        Some("the command has no -c")
    } else if saves_temps {
        Some("the command has -save-temps")
    } else {
        None
    }
}

/// The variables that make ccache call a second guard, and that let it restore the user's command.
/// `temporary` are further changes that are meant for ccache alone.
fn callback_variables(request: &Request, withheld: &[OsString], mut temporary: Vec<EnvChange>) -> Vec<EnvChange> {
    temporary.extend(compress::without_compress_variable(request));
    temporary.extend(prefixes(&request.guard, request));
    let original = |EnvChange { name, .. }: &EnvChange| EnvChange {
        name: name.clone(),
        value: request.env.get(&name.to_string_lossy()).map(OsStr::to_owned),
    };
    let mut changes = Handoff { saved: temporary.iter().map(original).collect(), ..Handoff::default() }.set();
    changes.extend(temporary);

    let ccache = request.chain.launchers.iter().find(|word| os::program_name(word) == "ccache");
    let settings = &request.settings;
    let args = [&settings.pinned(), &settings.recording(), settings.for_the_server().as_slice(), withheld].concat();
    let reentry = Some(Reentry { ccache: ccache.cloned(), args });
    changes.extend(Handoff { reentry, recc: request.remote.recc().cloned(), ..Handoff::default() }.set());
    // Preprocessed HIP is one bundle of several texts, which ccache must not compile in place of the source.
    changes.push(EnvChange::set("CCACHE_CPP2", "1"));
    changes.extend(request.env.has("CCACHE_NOCPP2").then(|| EnvChange::remove("CCACHE_NOCPP2")));
    changes
}

/// What the second guard needs in order to split.
fn split_variables(request: &Request, split_dir: &SplitDir) -> Vec<EnvChange> {
    let mut changes = Vec::new();
    if !request.env.has("CCACHE_DISABLE") {
        let ccache = request.chain.launchers.iter().skip_while(|word| os::program_name(word) != "ccache");
        changes.extend(Handoff { cache_for_parts: ccache.cloned().collect(), ..Handoff::default() }.set());
    }
    if !split_dir.has_jobserver {
        // make may name descriptors that it has closed, and ccache's own files would then pass for them.
        let without_jobserver = |name: &&str| {
            let words =
                os::bytes(request.env.get(name)?).split_str(" ").filter(|word| !word.starts_with(b"--jobserver-"));
            Some(EnvChange::set(name, os::from_bytes(bstr::join(" ", words))))
        };
        changes.extend(JOBSERVER_VARIABLES.iter().filter_map(without_jobserver));
    }
    changes
}

/// ccache splits a prefix at blanks, so a guard whose path has one is found through `PATH`.
fn prefixes(guard: &Path, request: &Request) -> Vec<EnvChange> {
    let set_both =
        |prefix: &OsStr| Vec::from(["CCACHE_PREFIX", "CCACHE_PREFIX_CPP"].map(|name| EnvChange::set(name, prefix)));
    let rest = std::env::split_paths(request.env.get("PATH").unwrap_or_default());
    if os::bytes(guard).iter().any(u8::is_ascii_whitespace)
        && let (Some(dir), Some(name)) = (guard.parent(), guard.file_name())
        && let Ok(path) = std::env::join_paths([dir.to_owned()].into_iter().chain(rest))
    {
        return [set_both(name), vec![EnvChange::set("PATH", path)]].concat();
    }
    set_both(guard.as_os_str())
}

/// The call that the first guard got, less ccache.
pub struct Restored {
    /// The user's own prefix, the compiler and its arguments.
    pub words: Vec<OsString>,
    /// The environment as the first guard had it.
    pub env: Env,
    /// What turns this process's environment into that one.
    pub changes: Vec<EnvChange>,
    pub cache: OuterCache,
}

/// `None` unless ccache is calling back. It calls once to preprocess, and after a miss again to compile.
pub fn restore(Call { words, env, handoff, .. }: &Call) -> Result<Option<Restored>> {
    let Some(reentry) = &handoff.reentry else { return Ok(None) };
    // On Windows, ccache may have moved the key into a response file.
    let may_hold_key = |word: &OsString| key::is_option(word) || (cfg!(windows) && os::bytes(word).starts_with(b"@"));
    if !words.iter().any(may_hold_key) {
        return Ok(None);
    }
    process::die_with_parent();
    let changes = handoff.undo_reentry();

    // The guard has taken the place of the user's own prefix, such as distcc.
    let setting = if words.iter().any(|word| word == "-E") { "prefix_command_cpp" } else { "prefix_command" };
    let prefix = ccache_setting(reentry.require_ccache()?, setting, &changes);
    let mut restored: Vec<OsString> =
        prefix.fields_with(|letter| letter.is_ascii_whitespace()).map(os::from_bytes).collect();
    let end_of_options = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let (options, inputs) = words.split_at(end_of_options);
    restored.extend(options.iter().filter(|word| !key::is_option(word)).cloned());
    restored.extend_from_slice(&reentry.args);
    restored.extend_from_slice(inputs);

    let cache = if env.has(DEPEND_VARIABLE) { OuterCache::CcacheInDependMode } else { OuterCache::Ccache };
    let mut env = env.clone();
    for change in &changes {
        env.0.retain(|(name, _)| *name != change.name);
        if let Some(value) = &change.value {
            env.0.push((change.name.clone(), value.clone()));
        }
    }
    Ok(Some(Restored { words: restored, env, changes, cache }))
}

/// How a guard that ccache has called to compile must end. It keeps ccache from storing a result that its key does
/// not answer for.
pub fn final_status(request: &Request, executed: &Executed) -> ExitStatus {
    if request.caller != Caller::CcacheCallback || !executed.status.success() {
        return executed.status;
    }
    let has_directive = |path: &&PathBuf| fs::read(path).is_ok_and(|text| preprocess::assembly_reads_file(&text));
    let goes_by_depfile = request.outer_cache == Some(OuterCache::CcacheInDependMode);
    let with_directive = executed.inputs.files.iter().filter(|_| goes_by_depfile).find(has_directive);
    if let Some(file) = with_directive {
        message::notice(format_args!("{}, in {}", not_cached(preprocess::ASSEMBLY_HIDES_FILES), os::show(file)));
    }
    if with_directive.is_some() || executed.inputs.saw_edit {
        process::status_of(DONE_BUT_NOT_TO_BE_STORED)
    } else {
        executed.status
    }
}

/// One setting of a ccache, from its variables or its files, after these changes to the environment.
pub fn ccache_setting(ccache: &OsStr, name: &str, changes: &[EnvChange]) -> Vec<u8> {
    // Not through duct, whose threads would come before the supervisor.
    let mut question = std::process::Command::new(ccache);
    question.args(["--get-config", name]);
    EnvChange::apply_all(changes, &mut question);
    question.output().map(|output| output.stdout.trim_ascii().to_vec()).unwrap_or_default()
}
