use std::collections::BTreeMap;

use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use serde_json::json;

use super::seeded;
use crate::gpu::kpack::{self, KpackReference, KpackTable};

fn archive(table: &[u8]) -> Vec<u8> {
    [b"KPAK\x01\0\0\0".as_slice(), &64u64.to_le_bytes(), &[0; 48], table].concat()
}

#[test]
fn a_reference_is_read_with_its_padding() {
    let bytes = b"\x82\xb2kpack_search_paths\x92\xa9../a.kpak\xa2/b\xabkernel_name\xa1x\0\0\0";
    let reference = KpackReference::read(&bytes.to_vec().into()).unwrap();
    assert_eq!(reference.kernel_name, "x");
    assert_eq!(reference.relative_paths().collect::<Vec<_>>(), ["../a.kpak"]);
    assert!(KpackReference::read(&b"\x82\xb2kpack_search_paths\x90\xabkernel_name\xa1x".to_vec().into()).is_err());
}

#[test]
fn deep_nesting_and_false_counts_are_refused() {
    let nested = [b"\x82\xa3toc\x80\xa1x".as_slice(), &[0x91; 100_000], &[0]].concat();
    for table in [&nested[..], b"\x81\xa3toc\xdf\xff\xff\xff\xff", b"\x81\xdb\xff\xff\xff\xff"] {
        assert!(KpackTable::read(&archive(table).into()).is_err());
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_table_is_read_whole_or_refused(
        libraries in btree_map("[a-z/#.]{1,9}", btree_map("[0-9]{1,2}", btree_set("gfx[0-9]{3}", 1..3), 1..3), 0..4),
        cut: prop::sample::Index,
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut toc = BTreeMap::new();
        for (name, units) in &libraries {
            for (index, archs) in units {
                let code: BTreeMap<_, _> = archs.iter().map(|arch| (arch, json!({"ordinal": 0}))).collect();
                toc.insert(format!("{name}#{index}"), code);
            }
        }
        let mut bytes = archive(&rmp_serde::to_vec(&json!({"group_name": "blas", "toc": toc})).unwrap());
        prop_assert_eq!(KpackTable::read(&bytes.clone().into()).unwrap(), Some(KpackTable { libraries }));
        prop_assert!(KpackTable::read(&bytes[..cut.index(bytes.len())].to_vec().into()).is_err());
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        kpack::read_any(&bytes);
        kpack::read_any(&bytes[64..]);
    }
}
