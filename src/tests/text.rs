use proptest::prelude::*;

use crate::wrapper::args::response::{self, Quoting};
use crate::wrapper::depfile::syntax::{self, RuleStyle};

fn strings(words: Vec<Vec<u8>>) -> Vec<String> {
    words.into_iter().map(|word| String::from_utf8(word).unwrap()).collect()
}

#[test]
fn response_files_split_as_llvm_splits_them() {
    let cases: [(&str, &[&str], &[&str]); 8] = [
        ("a #b", &["a", "#b"], &["a", "#b"]),
        (r#""C:\dir\x""#, &["C:dirx"], &[r"C:\dir\x"]),
        (r"'a\b'", &["ab"], &[r"'a\b'"]),
        ("a\r\nb\r\n", &["a", "b"], &["a", "b"]),
        (r#""a b"#, &["a b"], &["a b"]),
        (r#"a "" b"#, &["a", "b"], &["a", "", "b"]),
        (r#""a""b""#, &["ab"], &[r#"a"b"#]),
        (r#""a\\" b\"c"#, &[r"a\", r#"b"c"#], &[r"a\", r#"b"c"#]),
    ];
    for (text, gnu, windows) in cases {
        assert_eq!(strings(response::split(text.as_bytes(), Quoting::Gnu)), gnu, "{text}");
        assert_eq!(strings(response::split(text.as_bytes(), Quoting::Windows)), windows, "{text}");
    }
}

#[test]
fn response_files_are_decoded() {
    for raw in [&b"\xEF\xBB\xBF-\xC3\xA9"[..], b"\xFF\xFE-\0\xE9\0", b"\xFE\xFF\0-\0\xE9"] {
        assert_eq!(crate::support::text::decode(raw.to_vec()).unwrap(), "-é".as_bytes());
    }
    assert_eq!(crate::support::text::decode(b"\xFF\xFE-".to_vec()), None);
    assert_eq!(crate::support::text::decode(b"\xE9".to_vec()).unwrap(), b"\xE9");
}

#[test]
fn rules_are_read_among_clangs_other_output() {
    let output = b"k.o hipcc-guard-pass: k.hip a\\ b.h \\\r\n  C:\\x\\#1.h $$.h\r\n\n# comment: x\nhipcc-guard-pass: k.hip a:b.h\n";
    let rules: Vec<_> = syntax::parse(output).unwrap().into_iter().map(strings).collect();
    assert_eq!(rules, [vec!["k.hip", "a b.h", "C:\\x#1.h", "$.h"], vec!["k.hip", "a:b.h"]]);
}

#[test]
fn rules_that_are_cut_short_or_printed_into_each_other_are_refused() {
    let rule = "k.o hipcc-guard-pass: k.hip a.h \\\n  b.h c.h \\\n  d.h\n";
    assert_eq!(syntax::parse(rule.repeat(2).as_bytes()).unwrap().len(), 2);
    for cut in rule.find(':').unwrap() + 1..rule.len() {
        let (start, end) = rule.split_at(cut);
        assert_eq!(syntax::parse(start.as_bytes()), None, "{start}");
        assert_eq!(syntax::parse([start, rule, end].concat().as_bytes()), None, "{start}");
    }
    assert_eq!(syntax::parse(format!("{rule}  e.h\n").as_bytes()), None);
}

#[test]
fn a_depfile_is_the_union_with_colons_escaped_but_not_drive_letters() {
    let rules = [vec![b"k.hip".to_vec(), b"C:\\inc\\a.h".to_vec()], vec![b"k.hip".to_vec(), b"x:y #$.h".to_vec()]];
    let style = RuleStyle { targets: vec![b"k.o".to_vec()], phony: true, ..RuleStyle::default() };
    let text = String::from_utf8(syntax::render(&style, &rules, &[b"./k.hip".to_vec()])).unwrap();
    assert_eq!(text, "k.o: k.hip \\\n  C:\\inc\\a.h \\\n  x\\:y\\ \\#$$.h\nC:\\inc\\a.h:\nx\\:y\\ \\#$$.h:\n");
}

proptest! {
    #![proptest_config(super::seeded(400))]

    #[test]
    fn any_text_is_survived(text in r#"(clang\+\+ |ccache )?( |-c|-o|-x|hip|-M|D|F|k\.hip|--|/|\\|"|'|\n|:|#|\$|gfx90a|é|-Wp,|/link|--driver-mode=cl ){0,24}"#) {
        crate::fuzz::text(text.as_bytes());
    }

    #[test]
    fn a_plan_keeps_any_command_whole(line in r"(ccache |sccache )?(clang\+\+|clang-cl|hipcc)( (k\.hip|k\.hip|a\.cpp|a\.o|-c|-E|-S|-M|-MD|-MF|-o|-x|hip|--|/link|-fgpu-rdc|--hip-link|--cuda-device-only|--offload-compress|--guard-deps=all|-Wp,-MD,f)){1,7}") {
        crate::fuzz::text(line.as_bytes());
    }

    #[test]
    fn any_bytes_are_survived_as_text(bytes in prop::collection::vec(any::<u8>(), 0..64)) {
        crate::fuzz::text(&bytes);
    }

    #[test]
    fn quoted_names_read_back(names in prop::collection::btree_set(r"[a-c $#\\é%=]{0,8}[a-c]", 1..5)) {
        let rules = vec![names.into_iter().map(String::into_bytes).collect::<Vec<_>>()];
        let style = RuleStyle { targets: vec![syntax::PASS_TARGET.into()], ..RuleStyle::default() };
        prop_assert_eq!(syntax::parse(&syntax::render(&style, &rules, &[])), Some(rules));
    }
}
