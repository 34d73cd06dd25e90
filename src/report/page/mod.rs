//! `--format html`: one page that needs nothing beside it, with the verdict, a treemap and the tables.
//!
//! The scripts in this folder are joined into one at build time. `scripts/lint-page` checks them and their types.

mod treemap;

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use self::treemap::Treemap;
use super::document::{Block, Document, Finding, Label};
use super::{html, inspect, verify};
use crate::release::model::Report;
use crate::release::rollup::By;
use crate::support::phrases;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str =
    concat!(include_str!("tree.js"), include_str!("layout.js"), include_str!("view.js"), include_str!("page.js"));
const EXPLORER: &str = include_str!("explorer.html");
/// A kernel folder can break a rule thousands of times.
const MAX_VIOLATIONS: usize = 200;

/// What a page shows.
pub struct Page<'a> {
    /// The paths that it is about, for its title.
    pub subject: &'a str,
    /// The report of `verify`. Without one, `measured` has the verdict of the rules that need no option.
    pub verdict: Option<&'a Report>,
    /// The report with the kernels of each architecture, and with the comparison if there is one.
    pub measured: &'a Report,
    pub old: Option<&'a Report>,
    /// The tables under the map, besides those by file and by architecture.
    pub rows: &'a [By],
    /// The number of rows in each table.
    pub top: usize,
}

impl Page<'_> {
    pub fn render(&self) -> Result<String> {
        // A browser hashes what it has parsed, in which every line ends with a bare line feed.
        let (style, script) = (STYLE.replace("\r\n", "\n"), SCRIPT.replace("\r\n", "\n"));
        let policy = format!(
            "default-src 'none'; style-src '{}'; script-src '{}'; img-src data:; base-uri 'none'; form-action 'none'",
            hash(&style),
            hash(&script)
        );
        let subject = html::escape(self.subject);
        let judged = self.verdict.unwrap_or(self.measured);
        let outcome = if !judged.ok {
            "failed"
        } else if judged.not_checked.is_empty() {
            "passed"
        } else {
            "incomplete"
        };
        let verdict = html::render(&self.header(judged));
        let overview = html::render(&inspect::overview(self.measured));
        let mut tables = Document::default();
        inspect::add_comparison(&mut tables, self.measured, self.rows, self.top);
        inspect::add_tables(&mut tables, self.measured, self.rows, self.top);
        let tables = html::render(&tables);
        let tree = embedded_json(&Treemap::of(self.measured, self.old))?;
        // The empty icon keeps a browser from asking a server for one.
        Ok(format!(
            r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>What is in {subject}</title>
<style>{style}</style>
</head>
<body>
<header class="{outcome}">
{verdict}</header>
<main>
<section id="overview" aria-label="Overview">
{overview}</section>
{EXPLORER}<section id="tables" aria-label="Tables">
{tables}</section>
</main>
<script type="application/json" id="tree">{tree}</script>
<script type="module">{script}</script>
</body>
</html>
"#
        ))
    }

    /// The verdict, with what the map lacks.
    fn header(&self, judged: &Report) -> Document {
        let mut document = verify::summary(judged, MAX_VIOLATIONS);
        if judged.violations.len() > 1 {
            let mut by_rule: BTreeMap<String, usize> = BTreeMap::new();
            judged.violations.iter().for_each(|violation| *by_rule.entry(violation.rule.to_string()).or_default() += 1);
            let rules = phrases::list(by_rule.iter().map(|(rule, times)| format!("{rule} ({times})")));
            let cut =
                (judged.violations.len() > MAX_VIOLATIONS).then(|| format!(" The first {MAX_VIOLATIONS} follow."));
            document.blocks.insert(0, Block::Paragraph(format!("Broken rules: {rules}.{}", cut.unwrap_or_default())));
        }
        if self.verdict.is_none() {
            document.paragraph(format!("That is what verify says of {} when it is given no options.", self.subject));
        }
        let unmeasured = self.measured.errors.iter().filter(|error| !judged.errors.contains(error));
        document.list(unmeasured.map(|error| {
            Finding::new(Label::Note, &error.path, &format!("it is left out of the map and tables: {}", error.message))
        }));
        if let (Some(old), Some(comparison)) = (self.old, &self.measured.comparison) {
            let caveat = if old.files.iter().all(|file| file.arch_contents.is_empty()) {
                " A stored report has no kernels by architecture, so there it stops at architectures; see the tables."
            } else {
                ""
            };
            document.paragraph(format!("The map shows the changes since {}.{caveat}", comparison.against));
        }
        document
    }
}

/// How a content security policy names the one script or style sheet that it allows.
fn hash(source: &str) -> String {
    format!("sha256-{}", BASE64_STANDARD.encode(Sha256::digest(source)))
}

/// JSON for a `script` element. Without a `<`, no name can end the element or begin a comment in it.
fn embedded_json(tree: &Treemap) -> Result<String> {
    Ok(serde_json::to_string(tree)?.replace('<', r"\u003c"))
}
