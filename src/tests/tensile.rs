//! Tensile's tables: what is read from whole ones, and that no damage goes unseen or causes a panic.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::seeded;
use crate::gpu::target::Target;
use crate::gpu::tensile::TensileTable;
use crate::support::key::NameHash;

fn read(bytes: &[u8]) -> anyhow::Result<TensileTable> {
    TensileTable::read(&bytes.to_vec().into())
}

/// A table with one solution, and each placeholder one level deeper than the next.
fn table(placeholders: &[String]) -> Vec<u8> {
    let nest = |inner: Value, name: &String| json!({"type": "Problem", "rows": [inner, {"value": name, "type": "Placeholder"}, 1.5, -1, null, true]});
    let library = placeholders.iter().fold(json!({"type": "Processor", "value": "gfx90a"}), nest);
    let solutions = json!([{"name": "long", "kernelName": "C_ISA9010_K", "sizeMapping": {"name": 1}}]);
    rmp_serde::to_vec(&json!({"solutions": solutions, "library": library})).unwrap()
}

fn names() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec("\\PC{0,40}", 0..8)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_table_gives_its_placeholders_and_kernels(names in names()) {
        let found = read(&table(&names)).unwrap();
        prop_assert_eq!(found.placeholders, names.into_iter().collect());
        prop_assert!(found.has_solutions && found.kernels[0].name == NameHash::of(b"C_ISA9010_K"));
        for (gpu, expected) in [("gfx90a", true), ("gfx908", false)] {
            prop_assert_eq!(found.kernels[0].is_written_for(&Target::parse(gpu).unwrap()), expected);
        }
    }

    #[test]
    fn a_table_that_is_cut_short_is_refused(names in names(), cut: prop::sample::Index) {
        let bytes = table(&names);
        prop_assert!(read(&bytes[..cut.index(bytes.len())]).is_err());
    }

    #[test]
    fn a_damaged_table_is_survived(names in names(), changes: Vec<(prop::sample::Index, u8)>) {
        let mut bytes = table(&names);
        for (place, byte) in changes.into_iter().take(4) {
            *place.get_mut(&mut bytes) = byte;
        }
        crate::fuzz::read(&bytes);
    }
}

#[test]
fn absurd_depths_and_counts_are_refused_at_once() {
    let deep = |key: &[u8]| [key, &[0x91; 100_000]].concat();
    for (bytes, cause) in [
        (deep(b"\x81\xA7library"), "depth"),
        (deep(b"\x81\xA5other"), "depth"),
        (deep(b"\x81\xA9solutions\x91\x81\xA1x"), "depth"),
        (b"\x81\xA9solutions\xDD\xFF\xFF\xFF\xFF".to_vec(), "cut short"),
        (b"\x81\xA7library\xDB\xFF\xFF\xFF\xFF".to_vec(), "cut short"),
        ([b"\x81\xA9solutions\xDD\xFF\xFF\xFF\xFF".to_vec(), b"\x81\xA4name\xA0".repeat(1_000_001)].concat(), "over"),
    ] {
        let error = format!("{:#}", read(&bytes).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}
