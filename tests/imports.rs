//! Holds the order of the folders under `src` that docs/design.md describes, by reading the sources.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

/// A folder imports only from those before it. Inside a folder, files may import each other.
const ORDER: [&str; 13] = [
    "support",
    "gpu",
    "binary",
    "repack",
    "container",
    "wrapper",
    "release",
    "tools",
    "report",
    "run",
    "cli",
    "fuzz",
    "tests",
];

/// A module or item, by its path from the crate's root.
type Name = Vec<String>;

/// The text of each file in a folder under `src`, by its module.
fn sources() -> BTreeMap<Name, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = BTreeMap::new();
    for entry in walkdir::WalkDir::new(&root).min_depth(2).into_iter().map(Result::unwrap) {
        if entry.path().extension().is_some_and(|extension| extension == "rs") {
            let relative = entry.path().strip_prefix(&root).unwrap().with_extension("");
            let name = relative.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod");
            sources.insert(name.collect(), std::fs::read_to_string(entry.path()).unwrap());
        }
    }
    sources
}

fn is_punct(token: Option<&TokenTree>, character: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == character)
}

/// Reads a path such as `a::b::{c, d::e}` from the start of `tokens`, and adds each name that it spells.
fn read_path(tokens: &[TokenTree], mut name: Name, found: &mut Vec<Name>) {
    match tokens.first() {
        Some(TokenTree::Group(list)) => {
            let inner: Vec<TokenTree> = list.stream().into_iter().collect();
            for item in inner.split(|token| is_punct(Some(token), ',')).filter(|item| !item.is_empty()) {
                read_path(item, name.clone(), found);
            }
            return;
        }
        Some(TokenTree::Ident(word)) if word == "crate" => name.clear(),
        Some(TokenTree::Ident(word)) if word == "super" => _ = name.pop(),
        Some(TokenTree::Ident(word)) if word != "self" => name.push(word.to_string()),
        _ => {}
    }
    if is_punct(tokens.get(1), ':') && is_punct(tokens.get(2), ':') {
        read_path(&tokens[3..], name, found);
    } else {
        found.push(name);
    }
}

/// Every path in the code of `module`, taken as starting there. Other crates' paths thus lead to `module` itself.
fn paths(code: TokenStream, module: &Name, found: &mut Vec<Name>) {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    for (index, token) in tokens.iter().enumerate() {
        let continues_path = index >= 2 && is_punct(tokens.get(index - 1), ':') && is_punct(tokens.get(index - 2), ':');
        match token {
            _ if continues_path => {}
            TokenTree::Ident(_) if is_punct(tokens.get(index + 1), ':') && is_punct(tokens.get(index + 2), ':') => {
                read_path(&tokens[index..], module.clone(), found);
            }
            TokenTree::Group(body) if index >= 2 && tokens[index - 2].to_string() == "mod" => {
                paths(body.stream(), &[&module[..], &[tokens[index - 1].to_string()]].concat(), found);
            }
            TokenTree::Group(group) => paths(group.stream(), module, found),
            _ => {}
        }
    }
}

/// The imports of a folder from one that comes after it.
fn against_the_order(sources: &BTreeMap<Name, String>) -> BTreeSet<String> {
    let rank = |name: &Name| ORDER.iter().position(|folder| name.first().is_some_and(|first| first == folder));
    let mut wrong = BTreeSet::new();
    for (module, text) in sources.iter().filter(|(module, _)| rank(module).is_some()) {
        let mut named = Vec::new();
        paths(text.parse().unwrap(), module, &mut named);
        let later = named.iter().filter(|item| rank(item) > rank(module));
        wrong.extend(later.map(|item| format!("{} -> {}", module.join("/"), item.join("::"))));
    }
    wrong
}

#[test]
fn a_folder_imports_only_from_those_before_it() {
    let sources = sources();
    let folders: BTreeSet<&str> = sources.keys().map(|module| &*module[0]).filter(|folder| *folder != "bin").collect();
    assert_eq!(folders, ORDER.into(), "every folder needs its place in the order");
    assert_eq!(against_the_order(&sources), BTreeSet::new());
}

#[test]
fn an_import_from_a_later_folder_is_seen_however_it_is_spelled() {
    let files = [
        ("gpu", "use super::{support::os, binary::{self, elf}};"),
        ("gpu/a", "use super::b::B; fn f() { println!(\"{}\", crate::cli::NAME) }"),
        ("gpu/b", "// crate::run::Build\nuse super::a; mod tests { use super::super::super::tools; }"),
    ];
    let sources = files.map(|(name, text)| (name.split('/').map(String::from).collect(), text.into())).into();
    let expected = ["gpu -> binary", "gpu -> binary::elf", "gpu/a -> cli::NAME", "gpu/b -> tools"];
    assert_eq!(against_the_order(&sources), expected.map(String::from).into());
}
