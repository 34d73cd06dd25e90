//! The wrapper from end to end: words → request → plan → run.

pub mod depfile;
pub mod driver;
mod execute;
mod logging;
pub mod plan;
mod process;
pub mod settings;
pub mod toolchain;

use std::ffi::{OsStr, OsString};
use std::process::ExitStatus;

use anyhow::{Context, Result, bail};

use crate::support::env::Env;
use crate::support::message;
use crate::support::os;
use crate::wrapper::driver::response::{self, Quoting};
use crate::wrapper::driver::{Chain, Invocation, Role, is_cache, is_guard};
use crate::wrapper::plan::{Plan, Request};
use crate::wrapper::settings::{FLAG_PREFIX, Settings};
use crate::wrapper::toolchain::{Toolchain, locate};
use crate::{BAD_INPUT, RULE_BROKEN};

/// Counts the guards that have searched for a compiler on the way here.
const DEPTH: &str = "HIPCC_GUARD_DEPTH";
const MAX_DEPTH: u32 = 8;

/// How the real compiler is named.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    /// By the first words.
    Launcher,
    /// By a setting, or a search of ROCm's folders.
    StandIn,
    /// By the name of the link that was called.
    Link(OsString),
}

pub fn main(form: Form, words: Vec<OsString>) -> ! {
    let (plan, toolchain) =
        match reenter(form, words).and_then(|(form, words, reentered)| prepare(form, &words, reentered)) {
            Ok(prepared) => prepared,
            Err(error) => crate::fail(&error, BAD_INPUT),
        };
    plan.reasons.iter().for_each(|reason| tracing::info!("{reason}"));
    plan.notices.iter().for_each(|notice| message::notice(notice));
    let result: Result<ExitStatus> = execute::run(&plan.action);
    if !result.as_ref().is_ok_and(ExitStatus::success) {
        toolchain.forget();
    }
    match result {
        Ok(status) => execute::exit_like(status),
        Err(error) => crate::fail(&error, if error.is::<execute::CannotRun>() { BAD_INPUT } else { RULE_BROKEN }),
    }
}

pub fn prepare(form: Form, words: &[OsString], reentered: bool) -> Result<(Plan, Toolchain)> {
    let mut request: Request = request(form, words, reentered)?;
    logging::start(request.settings.log.as_deref())?;
    let mut toolchain = Toolchain::default();
    if request.is_of_interest() {
        request.chain = locate::resolve(request.chain)?;
        toolchain = Toolchain::learn(&request);
    }
    Ok((plan::plan(&request, &toolchain), toolchain))
}

fn request(form: Form, words: &[OsString], reentered: bool) -> Result<Request> {
    let env: Env = Env::capture();
    let (leading, words) = split_leading_flags(words);
    let mut flags: Vec<OsString> = leading.to_vec();
    let (mut launchers, mut args): (Vec<OsString>, &[OsString]) = (Vec::new(), words);
    let mut named: Option<OsString> = None;
    if form == Form::Launcher {
        let (chain, rest) = Chain::split(words).context("no compiler is given; see `hipcc-guard --help`")?;
        // A second guard in the chain would only find the work done.
        let (more, others): (Vec<OsString>, Vec<OsString>) = chain
            .launchers
            .into_iter()
            .filter(|word| !is_guard(word))
            .partition(|word| settings::split_flag(word).is_some());
        flags.extend(more);
        (launchers, args, named) = (others, rest, Some(chain.compiler).filter(|word| !is_guard(word)));
    }
    // A project's own ccache and the user's are one cache.
    launchers.dedup_by(|one, other| is_cache(one) && os::program_name(one) == os::program_name(other));
    let chain: Chain = match named {
        Some(compiler) => Chain { launchers, compiler },
        None => {
            let later = args.iter().filter(|word| settings::split_flag(word).is_some());
            let real: Chain = search(&form, &flags.iter().chain(later).cloned().collect::<Vec<OsString>>(), &env)?;
            Chain { launchers: [launchers, real.launchers].concat(), compiler: real.compiler }
        }
    };
    let invocation: Invocation = Invocation::read(chain.family(), args, &env);
    flags.extend(invocation.values(Role::GuardFlag).map(OsStr::to_owned));
    let settings: Settings = Settings::read(&flags, &env)?;
    Ok(Request { chain, invocation, settings, env, reentered })
}

pub fn split_leading_flags(words: &[OsString]) -> (&[OsString], &[OsString]) {
    words.split_at(words.iter().take_while(|word| os::bytes(word).starts_with(FLAG_PREFIX.as_bytes())).count())
}

fn search(form: &Form, flags: &[OsString], env: &Env) -> Result<Chain> {
    let depth: u32 = env.text(DEPTH).and_then(|text| text.parse().ok()).unwrap_or(0);
    if depth >= MAX_DEPTH {
        bail!("the compiler that the guard finds calls the guard again; name the real one with --guard-compiler=PATH");
    }
    set_variable(DEPTH.as_ref(), Some((depth + 1).to_string().as_ref()));
    let by_flag: bool = flags.iter().filter_map(|flag| settings::split_flag(flag)).any(|(name, _)| name == "compiler");
    match form {
        Form::Link(name) if !by_flag => locate::behind_link(name, env),
        _ => locate::stand_in(&Settings::read(flags, env)?, env),
    }
}

/// If ccache is calling back, restores the call that the first guard got, less ccache itself.
fn reenter(form: Form, words: Vec<OsString>) -> Result<(Form, Vec<OsString>, bool)> {
    let has_key = |word: &OsString| plan::is_key_flag(word) || (cfg!(windows) && os::bytes(word).starts_with(b"@"));
    let is_callback: bool = words.iter().any(has_key) && !words.iter().any(|word| word == "-E");
    let Some(handed) = std::env::var_os(plan::REENTRY).filter(|_| is_callback) else { return Ok((form, words, false)) };
    set_variable(plan::REENTRY.as_ref(), None);
    for (name, value) in std::env::vars_os() {
        if let Some(original) =
            os::bytes(&name).strip_prefix(plan::SAVED_PREFIX.as_bytes()).filter(|name| !name.is_empty())
        {
            set_variable(&os::from_bytes(original), Some(&*value).filter(|value| !value.is_empty()));
            set_variable(&name, None);
        }
    }
    execute::die_with_parent();
    let mut handed = response::split(os::bytes(&handed), Quoting::Gnu).into_iter().map(os::from_bytes);
    let ccache: OsString = handed.next().context("HIPCC_GUARD_REENTRY is the guard's own variable; unset it")?;
    // The guard took the place of the user's own prefix, such as distcc.
    let prefix: String = duct::cmd(ccache, ["--get-config", "prefix_command"]).stderr_null().read().unwrap_or_default();
    let mut words: Vec<OsString> = words.into_iter().filter(|word| !plan::is_key_flag(word)).collect();
    let at: usize = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(at..at, handed);
    words.splice(0..0, prefix.split_whitespace().map(OsString::from));
    Ok((Form::Launcher, words, true))
}

fn set_variable(name: &OsStr, value: Option<&OsStr>) {
    // SAFETY: this runs before the guard has started any thread.
    unsafe {
        match value {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    }
}
