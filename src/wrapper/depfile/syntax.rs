//! The text of depfiles: reading the rules that clang prints, merging them, and writing one that both make and ninja
//! read rightly.

use std::collections::HashSet;

use bstr::ByteSlice;

/// The target that the `-M` pass is told to print. It tells rules from clang's other output.
pub const PASS_TARGET: &str = "hipcc-guard-pass";

/// The name of a file or target, in whatever encoding the file system has.
pub type DepName = Vec<u8>;

/// Everything about a rule but its prerequisites.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleStyle {
    /// Already quoted: `-MT` is written as given.
    pub targets: Vec<DepName>,
    /// `-MP`: an empty rule for each header, so that make survives its deletion.
    pub phony: bool,
    pub reader: DepfileReader,
}

/// The build tool that names are quoted for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DepfileReader {
    #[default]
    MakeOrNinja,
    /// `-MV`.
    Nmake,
    /// The guard that has split the compile, which reads what clang writes.
    Guard,
}

/// The prerequisites of each rule that the pass printed, unescaped: one rule per compile job.
///
/// Other lines, such as a script's own messages, are passed over. `None` if the text is not whole
/// rules: one is cut short, or jobs have printed into each other's.
pub fn parse(output: &[u8]) -> Option<Vec<Vec<DepName>>> {
    let marker = format!("{PASS_TARGET}:");
    let mut rules = Vec::new();
    let mut rest = output;
    while !rest.is_empty() {
        let before = rest;
        let mut words = logical_line(&mut rest);
        let line = &before[..before.len() - rest.len()];
        let is_finished = line.ends_with(b"\n") && !line.trim_ascii_end().ends_with(b"\\");
        match (words.iter().position(|word| word == marker.as_bytes()), line.find_iter(&marker).count()) {
            (Some(colon), 1) if is_finished => rules.push(words.split_off(colon + 1)),
            // clang indents the later lines of a rule by two blanks.
            (_, 0) if !line.starts_with(b"  ") || words.is_empty() => {}
            _ => return None,
        }
    }
    Some(rules)
}

/// The prerequisites of all the rules in a depfile that clang or the guard has written, whatever their targets.
pub fn prerequisites(mut text: &[u8]) -> Vec<DepName> {
    let mut names = Vec::new();
    while !text.is_empty() {
        let words = logical_line(&mut text).into_iter().skip_while(|word| !word.ends_with(b":")).skip(1);
        names.extend(words.map(|word| word.replace(r"\\\;", ";").replace(r"\:", ":").replace(r"\|", "|")));
    }
    names
}

/// Takes the words of one line, continuations included, off the front of `rest`.
fn logical_line(rest: &mut &[u8]) -> Vec<DepName> {
    let mut words = Vec::new();
    let mut word = DepName::new();
    loop {
        let token = next_token(rest, &mut word);
        if token != DepToken::Text && !word.is_empty() {
            words.push(std::mem::take(&mut word));
        }
        if token == DepToken::EndOfLine {
            return words;
        }
    }
}

#[derive(PartialEq)]
enum DepToken {
    Text,
    /// A blank, or a line continuation.
    Separator,
    EndOfLine,
}

/// Takes a run of backslashes and the character after it off `rest`, and adds their text to `word`.
fn next_token(rest: &mut &[u8], word: &mut DepName) -> DepToken {
    let slashes = rest.iter().take_while(|&&byte| byte == b'\\').count();
    let mut keep = |slashes: usize, text: &[u8]| {
        word.extend(std::iter::repeat_n(b'\\', slashes));
        word.extend_from_slice(text);
    };
    let (token, after): (DepToken, &[u8]) = match &rest[slashes..] {
        [b' ', after @ ..] if slashes % 2 == 1 => {
            keep(slashes / 2, b" ");
            (DepToken::Text, after)
        }
        [b' ', after @ ..] => {
            keep(slashes, b"");
            (DepToken::Separator, after)
        }
        [b'#', after @ ..] => {
            keep(slashes.saturating_sub(1), b"#");
            (DepToken::Text, after)
        }
        [b'$', b'$', after @ ..] => {
            keep(slashes, b"$");
            (DepToken::Text, after)
        }
        [b'\r', b'\n', after @ ..] | [b'\n', after @ ..] => {
            keep(slashes.saturating_sub(1), b"");
            (if slashes == 0 { DepToken::EndOfLine } else { DepToken::Separator }, after)
        }
        [byte, after @ ..] => {
            keep(slashes, &[*byte]);
            (DepToken::Text, after)
        }
        [] => {
            keep(slashes, b"");
            (DepToken::EndOfLine, &[])
        }
    };
    *rest = after;
    token
}

/// Every prerequisite once, in order of first appearance.
pub fn union(rules: &[Vec<DepName>]) -> Vec<&DepName> {
    let mut seen: HashSet<&DepName> = HashSet::new();
    rules.iter().flatten().filter(|name| seen.insert(name)).collect()
}

/// One rule with the union of `rules`. `sources` get no phony rule, as in clang.
pub fn render(style: &RuleStyle, rules: &[Vec<DepName>], sources: &[DepName]) -> Vec<u8> {
    let spell = |name: &[u8]| match style.reader {
        DepfileReader::MakeOrNinja => quote(name),
        DepfileReader::Nmake => nmake_quote(name),
        DepfileReader::Guard => quote_for(name, DepfileReader::Guard),
    };
    let names: Vec<&DepName> = union(rules);
    let mut text: Vec<u8> = style.targets.join(&b' ');
    text.push(b':');
    for (index, name) in names.iter().enumerate() {
        text.extend_from_slice(if index == 0 { b" " } else { b" \\\n  " });
        text.extend(spell(name));
    }
    text.push(b'\n');
    let is_source = |name: &[u8]| sources.iter().any(|source| without_dot(source) == name);
    if style.phony {
        for name in names.iter().filter(|name| !is_source(name)) {
            text.extend(spell(name));
            text.extend_from_slice(b":\n");
        }
    }
    text
}

fn without_dot(mut name: &[u8]) -> &[u8] {
    while let Some(rest) = name.strip_prefix(b"./") {
        name = rest;
    }
    name
}

/// Escapes a file name for make and ninja. Unlike clang it escapes `:`, except after a drive letter.
pub fn quote(name: &[u8]) -> DepName {
    quote_for(name, DepfileReader::MakeOrNinja)
}

fn quote_for(name: &[u8], reader: DepfileReader) -> DepName {
    let has_drive: bool = matches!(name, [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic());
    let mut quoted: DepName = Vec::with_capacity(name.len());
    for (index, &byte) in name.iter().enumerate() {
        match byte {
            b'\t' | b':' | b'|' | b';' if reader == DepfileReader::Guard => {}
            b' ' | b'\t' => {
                let slashes: usize = name[..index].iter().rev().take_while(|&&byte| byte == b'\\').count();
                quoted.extend(std::iter::repeat_n(b'\\', slashes + 1));
            }
            b':' if has_drive && index == 1 => {}
            b'#' | b':' | b'|' => quoted.push(b'\\'),
            // make looks for a recipe twice, and takes one level of escapes off each time.
            b';' => quoted.extend_from_slice(br"\\\"),
            b'$' => quoted.push(b'$'),
            _ => {}
        }
        quoted.push(byte);
    }
    quoted
}

fn nmake_quote(name: &[u8]) -> DepName {
    if name.iter().any(|byte| b" #${}^!".contains(byte)) { [b"\"", name, b"\""].concat() } else { name.to_vec() }
}
