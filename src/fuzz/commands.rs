//! Properties of the text that the wrapper reads.

use std::ffi::OsString;

use bstr::ByteSlice;

use crate::support::env::Env;
use crate::support::os;
use crate::wrapper::args::response::{self, ArgPiece, Quoting};
use crate::wrapper::args::{Chain, Dialect, Invocation, OptionRole, Phase};
use crate::wrapper::depfile::syntax::{self, DepfileReader, RuleStyle};
use crate::wrapper::handoff::Handoff;
use crate::wrapper::plan::{self, Facts, PlanAction, Step};
use crate::wrapper::remote::Remote;
use crate::wrapper::request::{Caller, Request};

/// Response files, depfiles, and command lines.
pub fn check(bytes: &[u8]) {
    let decoded: Vec<u8> = crate::support::text::decode(bytes.to_vec()).unwrap_or_default();
    for quoting in [Quoting::Gnu, Quoting::Windows] {
        let mut words: Vec<Vec<u8>> = response::split(&decoded, quoting);
        words.retain(|word| quoting == Quoting::Windows || !word.is_empty());
        assert_eq!(response::split(&response::join(words.iter().map(Vec::as_slice), quoting), quoting), words);
    }
    let style = RuleStyle { targets: vec![b"t".to_vec()], phony: true, reader: DepfileReader::MakeOrNinja };
    syntax::render(&style, &syntax::parse(bytes).unwrap_or_default(), &[]);

    // Words that name files are left out, so that no file of the machine is read.
    let reads_file =
        |word: &Vec<u8>| word.starts_with(b"@") || word.ends_with(b"config") || word.contains_str("--config");
    let words: Vec<OsString> =
        response::split(bytes, Quoting::Gnu).into_iter().filter(|word| !reads_file(word)).map(os::from_bytes).collect();
    if let Some((chain, args)) = Chain::split(&words) {
        let env = Env::default();
        let invocation = Invocation::read(chain.family(), args, &env);
        let settings = Default::default();
        check_plan(
            &Request {
                chain,
                invocation,
                settings,
                env,
                handoff: Handoff::default(),
                common_env: Vec::new(),
                caller: Caller::User,
                outer_cache: None,
                remote: Remote::NotAsked,
                guard: "guard".into(),
            },
            args,
        );
    }
}

/// Whatever the command is, its plan keeps it whole and puts no file of the user's at risk.
fn check_plan(request: &Request, given: &[OsString]) {
    let call = &request.invocation;
    let plan = plan::plan(request, &Facts::default());
    let stages = match &plan.action {
        PlanAction::Refuse(_) | PlanAction::TurnAway { .. } => {
            panic!("nothing is known that could be a reason to refuse: {plan}")
        }
        PlanAction::Forward(command) => {
            let is_whole = command.args.iter().map(ArgPiece::word).eq(given.iter().map(Some));
            assert!(is_whole || call.has(OptionRole::GuardFlag), "a forwarded command is changed: {plan}");
            return;
        }
        PlanAction::Run(stages) => stages,
    };
    assert!(plan::is_of_interest(request), "there are steps, and no supervisor to run them: {plan}");
    for step in stages.iter().flat_map(|stage| &stage.steps) {
        assert!(
            step.outputs().iter().all(|path| call.outputs().contains(path)),
            "it may remove what is no output: {plan}"
        );
        let Step::Compile(compile) = step else { continue };
        let words: Vec<OsString> = compile.command.args.iter().filter_map(ArgPiece::word).cloned().collect();
        let planned = Invocation::read(call.family, &words, &request.env);
        let inputs = |call: &Invocation| Vec::from_iter(call.inputs.iter().map(|one| (one.path.clone(), one.language)));
        assert_eq!(inputs(&planned), inputs(call), "{plan}");
        assert_eq!((planned.phase(), planned.side()), (call.phase(), call.side()), "{plan}");
        assert!(planned.outputs() == call.outputs() || call.dialect == Dialect::Cl, "{plan}");
        let adds_flag = planned.is_on(OptionRole::Compress) && !call.is_on(OptionRole::Compress);
        assert!(!adds_flag || call.phase() >= Phase::Object, "text output would be compressed: {plan}");
    }
}
