//! A file as the rewriter sees it: archives down to the files that hold bundles.

use anyhow::{Context, Result};

use super::layout::Layout;
use super::{Options, archive, coff, elf, zip};
use crate::formats::archive::walk::member_path;
use crate::formats::archive::zip::{Content, Zip};
use crate::formats::bundle::Bundle;
use crate::formats::{self, Binary, Budget, Code, Format, kernel_folders};
use crate::support::span::{Span, Spool};

pub struct Tree {
    pub path: String,
    pub data: Span,
    kind: Kind,
    /// Paths in it that may hold GPU code which is not rewritten, each with the reason.
    pub skipped: Vec<(String, &'static str)>,
}

enum Kind {
    Leaf(Leaf),
    /// Members by the offset of their content.
    Archive(Vec<(u64, Tree)>),
    /// Members by their index.
    Zip(Vec<(u64, Tree)>),
}

pub struct Leaf {
    pub path: String,
    pub format: Format,
    pub data: Span,
    pub bundles: Vec<Bundle>,
    pub is_blas_kernel: bool,
}

/// For each leaf in order, what each of its bundles becomes.
type Replacements<'a, 'b> = &'a mut dyn Iterator<Item = &'b Vec<Option<Span>>>;

impl Tree {
    pub fn read(path: &str, data: Span, spool: &Spool) -> Result<Tree> {
        let budget: Budget = Budget::for_size(data.len());
        Tree::read_nested(path.to_owned(), Format::of_span(&data)?, data, &budget, spool, 0)
    }

    fn read_nested(
        path: String,
        format: Format,
        data: Span,
        budget: &Budget,
        spool: &Spool,
        depth: usize,
    ) -> Result<Tree> {
        Budget::check_depth(depth).with_context(|| path.clone())?;
        let mut skipped: Vec<(String, &'static str)> = Vec::new();
        let mut members: Vec<(u64, Tree)> = Vec::new();
        let mut add = |key: u64, name: &[u8], format: Format, data: Span| -> Result<()> {
            let mut member: Tree = Tree::read_nested(member_path(&path, name), format, data, budget, spool, depth + 1)?;
            skipped.append(&mut member.skipped);
            members.extend(Some((key, member)).filter(|(_, member)| !member.leaves().is_empty()));
            Ok(())
        };
        let kind: Kind = match format {
            Format::Archive => {
                for member in crate::formats::archive::ar::members(&data).with_context(|| path.clone())? {
                    let thin = || super::Refusal(format!("{path} is a thin archive; shrink the objects that it names"));
                    let content: Span = member.data.ok_or_else(thin)?;
                    add(member.offset, &member.name, Format::of_span(&content)?, content)?;
                }
                Kind::Archive(members)
            }
            Format::Zip => {
                let mut zip: Zip = Zip::open(&data).with_context(|| path.clone())?;
                for index in 0..zip.archive.len() {
                    let name: Vec<u8> = zip.name(index);
                    if let Content::File(format, content) =
                        zip.member(index, budget, spool).with_context(|| member_path(&path, &name))?
                    {
                        add(index as u64, &name, format, content)?;
                    }
                }
                Kind::Zip(members)
            }
            _ => Kind::Leaf(Leaf::read(&path, format, &data, &mut skipped).with_context(|| path.clone())?),
        };
        Ok(Tree { path, data, kind, skipped })
    }

    /// Those that hold bundles, in file order.
    pub fn leaves(&self) -> Vec<&Leaf> {
        match &self.kind {
            Kind::Leaf(leaf) => Some(leaf).filter(|leaf| !leaf.bundles.is_empty()).into_iter().collect(),
            Kind::Archive(members) | Kind::Zip(members) => {
                members.iter().flat_map(|(_, member)| member.leaves()).collect()
            }
        }
    }

    /// The new file, or `None` if nothing in it changes. Without a spool it is only a trial.
    pub(super) fn assemble(
        &self,
        new: Replacements,
        options: &Options,
        spool: Option<&Spool>,
        notices: &mut Vec<String>,
    ) -> Result<Option<Span>> {
        let members: &[(u64, Tree)] = match &self.kind {
            Kind::Archive(members) | Kind::Zip(members) => members,
            Kind::Leaf(leaf) => {
                let changed = new.next().filter(|bundles| bundles.iter().any(Option::is_some));
                return changed
                    .map(|bundles| leaf.assemble(bundles, options, notices))
                    .transpose()
                    .with_context(|| self.path.clone());
            }
        };
        let mut changed: Vec<Change> = Vec::new();
        for (key, member) in members {
            let data: Option<Span> = member.assemble(new, options, spool, notices)?;
            changed.extend(data.map(|data| Change { key: *key, old_size: member.data.len(), data }));
        }
        let result: Result<Span> = match self.kind {
            _ if changed.is_empty() => return Ok(None),
            Kind::Zip(_) => zip::assemble(&self.data, &changed, options, spool),
            _ => archive::assemble(&self.data, &changed),
        };
        result.map(Some).with_context(|| self.path.clone())
    }
}

/// A member's new content.
pub(super) struct Change {
    pub key: u64,
    pub old_size: u64,
    pub data: Span,
}

impl Leaf {
    fn read(path: &str, format: Format, data: &Span, skipped: &mut Vec<(String, &'static str)>) -> Result<Leaf> {
        let mut bundles: Vec<Bundle> = Vec::new();
        let mut reason: Option<&'static str> =
            format.holds_files().then_some("tar and compressed streams are not rewritten; unpack it first");
        formats::gpu_code(format, data, &mut |code| {
            match code {
                Code::Bundle(bundle) => bundles.push(bundle),
                Code::Bare(..) => reason = Some("a bare code object cannot be compressed"),
                Code::Sycl(_) => reason = Some("SYCL images are compressed only by their compiler"),
                Code::Unlinked(_) => reason = Some("its device code is not linked yet; shrink the linked file"),
                Code::Kpack => reason = Some("kpack code is compressed and split by architecture already"),
            }
            Ok(())
        })?;
        skipped.extend(reason.map(|reason| (path.to_owned(), reason)));
        let is_blas_kernel: bool = format == Format::Bundle && kernel_folders::blas_folder(path).is_some();
        Ok(Leaf { path: path.to_owned(), format, data: data.clone(), bundles, is_blas_kernel })
    }

    fn assemble(&self, new: &[Option<Span>], options: &Options, notices: &mut Vec<String>) -> Result<Span> {
        let replaced =
            self.bundles.iter().zip(new).filter_map(|(old, new)| Some((old.data.origin(), new.clone()?))).collect();
        if self.format == Format::Bundle {
            return Ok(Layout::new(&self.data, &replaced, None)?.content);
        }
        let binary: Binary = Binary::read(self.format, &self.data)?;
        let layouts = super::layout::for_binary(&binary, &replaced)?;
        match &binary {
            Binary::Elf(file) => {
                elf::assemble(file, &layouts, options, &mut |notice| notices.push(format!("{}: {notice}", self.path)))
            }
            Binary::Coff(file) => coff::assemble(file, &layouts, options),
        }
    }
}
