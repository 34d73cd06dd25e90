//! Holds the order of imports that docs/design.md describes, by reading the sources.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

/// Each list is bottom first. A part imports only from the rows before its own.
const ORDERS: [(&str, &[&[&str]]); 2] = [
    (
        "",
        &[
            &["support"],
            &["formats"],
            &["rewrite"],
            &["wrapper"],
            &["release"],
            &["run"],
            &["cli"],
            &["fuzz"],
            &["tests"],
        ],
    ),
    ("wrapper", &[&["driver"], &["command"], &["process"], &["toolchain"], &["plan"], &["execute"]]),
];

/// A module or item, by its path from the crate's root.
type Name = Vec<String>;
/// For each file's module, those that it imports from.
type Graph = BTreeMap<Name, BTreeSet<Name>>;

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

/// The file that defines an item, through any re-exports.
fn home(item: &[String], named: &BTreeMap<Name, Vec<Name>>) -> Option<Name> {
    let (module, own_paths) = (1..=item.len()).rev().find_map(|length| named.get_key_value(&item[..length]))?;
    let from_child = |path: &&Name| {
        path.len() > module.len() + 1
            && path.starts_with(module)
            && path.last() == item.get(module.len())
            && named.contains_key(&path[..=module.len()])
    };
    own_paths.iter().find(from_child).map_or(Some(module.clone()), |path| home(path, named))
}

fn graph(sources: &BTreeMap<Name, String>) -> Graph {
    let mut named = BTreeMap::new();
    for (module, text) in sources {
        paths(text.parse().unwrap(), module, named.entry(module.clone()).or_default());
    }
    // A file may use the `mod.rs` above it, although that names the file.
    let imports = |module: &Name, items: &[Name]| {
        items.iter().filter_map(|item| home(item, &named)).filter(|other| !module.starts_with(other)).collect()
    };
    named.iter().map(|(module, items)| (module.clone(), imports(module, items))).collect()
}

/// The imports that are part of a circle.
fn circles(graph: &Graph) -> Vec<String> {
    let leads_to = |start: &Name, goal: &Name| {
        let (mut seen, mut queue) = (BTreeSet::new(), vec![start]);
        while let Some(module) = queue.pop() {
            queue.extend(graph[module].iter().filter(|next| seen.insert(*next)));
        }
        seen.contains(goal)
    };
    edges_where(graph, |from, to| leads_to(to, from))
}

/// The imports that lead up, or from one wing to the other.
fn against_the_order(graph: &Graph) -> Vec<String> {
    edges_where(graph, |from, to| {
        ORDERS.iter().any(|(parent, rows)| {
            let depth = usize::from(!parent.is_empty());
            let part = |module: &Name| module.get(depth).filter(|_| depth == 0 || module[0] == *parent).cloned();
            let row = |module: &Name| rows.iter().position(|row| row.contains(&&*part(module).unwrap_or_default()));
            part(from) != part(to) && row(from).is_some() && row(to) >= row(from)
        })
    })
}

fn edges_where(graph: &Graph, is_wrong: impl Fn(&Name, &Name) -> bool) -> Vec<String> {
    let edges = graph.iter().flat_map(|(from, imports)| imports.iter().map(move |to| (from, to)));
    edges
        .filter(|(from, to)| is_wrong(from, to))
        .map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/")))
        .collect()
}

#[test]
fn imports_go_one_way() {
    let graph = graph(&sources());
    let parts: BTreeSet<&str> = graph.keys().map(|module| &*module[0]).filter(|part| *part != "bin").collect();
    assert_eq!(parts, ORDERS[0].1.concat().into_iter().collect(), "every folder needs its place in the order");
    assert_eq!(against_the_order(&graph), [""; 0]);
    assert_eq!(circles(&graph), [""; 0]);
}

#[test]
fn a_circle_through_a_re_export_and_an_import_across_the_wings_are_seen() {
    let files = [
        ("release", "mod a; mod b; pub use self::a::A;"),
        ("release/a", "use super::{b::{self, B}};"),
        ("release/b", "fn f(x: crate::release::A) {} mod tests { use super::*; }"),
        ("wrapper", "// crate::release::a\nfn f() { println!(\"{}\", crate::release::b::B) }"),
    ];
    let graph = graph(&files.map(|(name, text)| (name.split('/').map(String::from).collect(), text.into())).into());
    assert_eq!(circles(&graph), ["release/a -> release/b", "release/b -> release/a"]);
    assert_eq!(against_the_order(&graph), ["wrapper -> release/b"]);
}
