//! What `shrink` prints.

use std::path::Path;

use super::document::Document;
use super::inspection::{difference_columns, difference_row};
use super::phrases::count;
use crate::release::model::Difference;
use crate::rewrite::{Rewritten, Tree};
use crate::support::os;

/// The sizes of the GPU code and of the whole file, before and after.
pub fn document(tree: &Tree, result: &Rewritten, destination: &Path) -> Document {
    let mut code = Difference { name: String::new(), old: 0, new: 0 };
    let mut all = 0;
    let mut rewritten = 0;
    let old_bundles = tree.leaves().into_iter().flat_map(|leaf| &leaf.bundles);
    for (old, new) in old_bundles.zip(result.bundles.iter().flatten()) {
        code.old += old.data.len();
        code.new += new.as_ref().unwrap_or(&old.data).len();
        all += 1;
        rewritten += u64::from(new.is_some());
    }
    code.name = format!("GPU code ({rewritten} of {} rewritten)", count(all, "bundle"));
    let new_size = result.data.as_ref().unwrap_or(&tree.data).len();
    let file = Difference { name: os::slashed(destination), old: tree.data.len(), new: new_size };
    let mut document = Document::default();
    document.table(&difference_columns(""), vec![difference_row(&code), difference_row(&file)]);
    document
}
