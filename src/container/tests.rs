//! Tests of the proof for static libraries.

use super::{MemberChange, ar};
use crate::binary::rebuild::Pass;
use crate::support::span::{Span, Spool};

fn member(name: &str, content: &[u8]) -> Vec<u8> {
    let header = format!("{name:16}{:12}{:6}{:6}{:8}{:<10}`\n", "7", "0", "0", "644", content.len());
    [header.as_bytes(), content, &b"\n"[..content.len() % 2]].concat()
}

/// A library with both of Microsoft's indexes, in which `f` is in the first object and `g` in the second.
fn library(first: &[u8]) -> Vec<u8> {
    let objects = [member("a.o/", first), member("b.o/", b"second")];
    let numbers = [2, 160, 160 + objects[0].len() as u32];
    let indexes = [numbers.map(u32::to_be_bytes), numbers.map(u32::to_le_bytes)];
    let indexes = indexes.map(|numbers| member("/", &[numbers.as_flattened(), b"f\0g\0"].concat()));
    [b"!<arch>\n".to_vec(), indexes.concat(), objects.concat()].concat()
}

fn changes() -> [MemberChange; 1] {
    [MemberChange { position: 220, old_size: 12, data: Some(b"new".to_vec().into()) }]
}

#[test]
fn a_library_comes_out_as_if_it_were_made_of_the_new_members() {
    let result = ar::rebuild(&library(b"old and long").into(), &changes(), Pass::Final(&Spool::default()));
    assert_eq!(result.unwrap().to_vec().unwrap(), library(b"new"));
}

#[test]
fn the_proof_of_a_library_sees_every_wrong_byte() {
    let before: Span = library(b"old and long").into();
    let right = library(b"new");
    let padding_at = 223;
    for at in (8..right.len()).filter(|&at| at != padding_at) {
        let mut wrong = right.clone();
        wrong[at] ^= 1;
        assert!(ar::prove(&before, &wrong.into(), &changes()).is_err(), "byte {at}");
    }
    let mut swapped = right;
    swapped[72..80].rotate_left(4);
    let error = ar::prove(&before, &swapped.into(), &changes()).unwrap_err();
    assert_eq!(error.to_string(), "a symbol leads to another member");
}

#[test]
fn an_index_that_leads_into_a_member_is_refused_early() {
    let mut odd = library(b"old and long");
    odd[75] += 2;
    let error = ar::rebuild(&odd.into(), &changes(), Pass::Trial).unwrap_err();
    assert!(error.to_string().contains("leads to no member"), "{error}");
}
