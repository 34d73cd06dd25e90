//! The proof accepts a right result, and rejects each kind of wrong one.

use super::bundles::{compressed, plain};
use crate::container::shrink;
use crate::gpu::bundle::write::Zstd;
use crate::gpu::target::Target;
use crate::repack::options::ShrinkOptions;
use crate::repack::{ShrinkJob, proof};
use crate::support::span::Spool;
use crate::support::threads::Threads;

/// The proof's objection to `after` as a rewrite of `before` that keeps these GPUs; empty if it has none.
fn objection(before: Vec<u8>, after: Vec<u8>, keep: &str) -> String {
    let keep = Target::parse_list(keep).unwrap();
    let options = ShrinkOptions { keep: &keep, ..ShrinkOptions::compressing(Zstd { level: 1, threads: 1 }) };
    let job = ShrinkJob { options: &options, threads: &Threads::new(1), spool: &Spool::default() };
    match proof::prove(&shrink::open("input".to_owned(), before.into()).unwrap(), &after.into(), job) {
        Ok(()) => String::new(),
        Err(error) => format!("{error:#}"),
    }
}

fn packed(entries: &[(&str, Vec<u8>)]) -> Vec<u8> {
    compressed(&plain(entries), 2, true)
}

#[test]
fn a_bundle_must_hold_exactly_the_code_that_is_kept() {
    let cdna = || ("gfx90a", vec![1; 50]);
    let rdna = || ("gfx1100", vec![2; 50]);
    let one_byte_changed = ("gfx1100", [vec![2; 49], vec![3]].concat());
    let both = "gfx90a,gfx1100";
    for (case, after, keep, expected) in [
        ("right", vec![cdna(), rdna()], both, ""),
        ("rightly pruned", vec![rdna()], "gfx1100", ""),
        ("changed byte", vec![cdna(), one_byte_changed], both, "the code for gfx1100 differs"),
        ("dropped entry", vec![cdna()], both, "a table differs"),
        ("not pruned", vec![cdna(), rdna()], "gfx90a", "a table differs"),
        ("swapped entries", vec![rdna(), cdna()], both, "a table differs"),
        ("swapped code", vec![("gfx90a", rdna().1), ("gfx1100", cdna().1)], both, "the code for gfx90a differs"),
    ] {
        assert_eq!(objection(plain(&[cdna(), rdna()]), packed(&after), keep), expected, "{case}");
    }
}

#[test]
fn bundles_must_keep_their_number_and_order() {
    let run = |fills: &[u8]| fills.iter().flat_map(|&fill| packed(&[("gfx90a", vec![fill; 50])])).collect();
    assert_eq!(objection(run(&[1, 2]), run(&[1, 2]), "gfx90a"), "");
    assert_eq!(objection(run(&[1, 2]), run(&[2, 1]), "gfx90a"), "the code for gfx90a differs");
    assert_eq!(objection(run(&[1, 2]), run(&[1]), "gfx90a"), "the number of bundles has changed");
}

const BUNDLES_AT: u64 = 0x400;
const BUNDLE_STEP: u64 = 0x100;

/// An ELF program that is loaded at address zero, with two bundles, and records that point to these addresses.
fn program(pointers: [u64; 2]) -> Vec<u8> {
    let mut file = vec![0; 0x600];
    let mut put = |at: u64, bytes: &[u8]| file[at as usize..][..bytes.len()].copy_from_slice(bytes);
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    // The header: an x86-64 program, with one segment described at 0x40 and four sections at 0x100.
    put(0, b"\x7fELF\x02\x01\x01");
    put(16, &[2, 0, 62, 0]);
    put(32, &words(&[0x40, 0x100]));
    put(54, &[56, 0, 1, 0, 64, 0, 4, 0, 1, 0]);
    put(0x40, &words(&[1, 0, 0, 0, 0x600, 0x600, 0x1000]));
    put(0x200, b"\0.hipFatBinSegment\0.hip_fatbin\0");
    for (header, name, at, size) in [(0x140, 0, 0x200, 32), (0x180, 1, 0x300, 48), (0x1C0, 19, BUNDLES_AT, 0x200)] {
        put(header, &words(&[name | 1 << 32, 0, at, at, size]));
    }
    for (index, pointer) in (0..).zip(pointers) {
        put(0x300 + 24 * index, b"FPIH\x01\0\0\0");
        put(0x308 + 24 * index, &pointer.to_le_bytes());
        put(BUNDLES_AT + BUNDLE_STEP * index, &plain(&[("gfx90a", vec![7; 50])]));
    }
    file
}

#[test]
fn each_pointer_must_lead_to_the_same_bundle() {
    let first = BUNDLES_AT;
    let second = BUNDLES_AT + BUNDLE_STEP;
    let with_pointers = |pointers| objection(program([first, second]), program(pointers), "gfx90a");
    assert_eq!(with_pointers([first, second]), "");
    assert_eq!(with_pointers([second, first]), "a pointer leads to another bundle");
    assert_eq!(with_pointers([first, first]), "a pointer leads to another bundle");
    assert_eq!(with_pointers([first, second + 8]), "at offset 0x508: a pointer leads to no whole bundle");
}
