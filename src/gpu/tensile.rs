//! Tensile's tables: the MessagePack files from which a BLAS library learns what else to load from its kernel folder.
//!
//! A table lists *solutions*, each of which names a kernel. A lazy index lists none, and has *placeholders* instead:
//! each is the name of a further table, which has a file of code beside it.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{BufReader, Read};

use anyhow::Result;
use flate2::bufread::ZlibDecoder;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::target::Target;
use crate::support::key::NameHash;
use crate::support::span::Span;

/// The largest real table, that of rocBLAS 5.5 for all GPUs, has 117 MB.
const MAX_TABLE_SIZE: u64 = 1 << 30;
/// Real tables nest about 15 deep.
const MAX_NESTING: usize = 64;
/// The most solutions, placeholders or other keys in one table. Real ones have up to 30,000.
const MAX_ITEMS: usize = 1_000_000;
/// The longest name of a placeholder, which is that of a file.
const MAX_NAME: usize = 255;

/// What one table names.
#[derive(Debug, Default, PartialEq)]
pub struct TensileTable {
    /// Whether it has solutions and a way to choose among them. hipBLASLt also has tables of other kinds.
    pub has_solutions: bool,
    pub kernels: Vec<Kernel>,
    pub placeholders: BTreeSet<String>,
    /// The GPUs among its outermost keys, by which hipBLASLt's table of extra operations is ordered.
    pub gpus: BTreeSet<String>,
}

/// The kernel of one solution.
#[derive(Debug, PartialEq)]
pub struct Kernel {
    pub name: NameHash,
    /// The instruction set that its name gives, as in `_ISA1100_`.
    isa: Option<u32>,
}

impl Kernel {
    /// Whether its name shows that it is written for this GPU, which matters in a table that serves many.
    pub fn is_written_for(&self, gpu: &Target) -> bool {
        // The last digit of a processor is hexadecimal, and is decimal here: gfx90a is 9010.
        let digits = gpu.processor.trim_start_matches("gfx");
        let Some((start, last)) = digits.split_at_checked(digits.len().saturating_sub(1)) else { return false };
        let isa = u32::from_str_radix(last, 16).ok().and_then(|last| format!("{start}{last}").parse().ok());
        isa.is_some() && self.isa == isa
    }
}

/// Whether a file's name is that of a table in a form that is read here.
pub fn is_table_name(name: &str) -> bool {
    name.to_lowercase().trim_end_matches(".zlib").ends_with(".dat")
}

/// Whether a file that begins so may be a table: a map whose first key is a short text or zero, or a zlib stream.
pub fn may_start_table(head: &[u8]) -> bool {
    let first_key = match head {
        [0x81..=0x8F, key, ..] | [0xDE, _, _, key, ..] | [0xDF, _, _, _, _, key, ..] => *key,
        _ => return starts_zlib(head),
    };
    matches!(first_key, 0x00 | 0xA1..=0xBF | 0xCC..=0xCE)
}

fn starts_zlib(head: &[u8]) -> bool {
    matches!(head, [0x78, 0x01 | 0x5E | 0x9C | 0xDA, ..])
}

impl TensileTable {
    /// Reads a table, plain or in a zlib stream, to its end.
    pub fn read(data: &Span) -> Result<TensileTable> {
        let head = data.head(8)?;
        if !may_start_table(&head) {
            return Err(data.fault(0, if head.is_empty() { "it is empty" } else { "it is no MessagePack table" }));
        }
        if data.len() > MAX_TABLE_SIZE {
            return Err(data.fault(0, format_args!("the table is over the limit of {MAX_TABLE_SIZE} bytes")));
        }
        let table = if starts_zlib(&head) {
            decode(BufReader::new(ZlibDecoder::new(data.buffered()).take(MAX_TABLE_SIZE)))
        } else {
            decode(data.buffered())
        };
        table.map_err(|error| data.fault(0, format_args!("the table is damaged or cut short ({error})")))
    }
}

fn decode(input: impl Read) -> Result<TensileTable, rmp_serde::decode::Error> {
    let mut decoder = rmp_serde::Deserializer::new(input);
    decoder.set_max_depth(MAX_NESTING);
    decoder.deserialize_map(TableVisitor)
}

fn check_count<E: Error>(count: usize) -> Result<(), E> {
    if count > MAX_ITEMS { Err(E::custom(format_args!("it lists over {MAX_ITEMS} items"))) } else { Ok(()) }
}

/// Reads the outermost map.
struct TableVisitor;

impl<'de> Visitor<'de> for TableVisitor {
    type Value = TensileTable;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a map")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<TensileTable, Map::Error> {
        let mut table = TensileTable::default();
        let (mut has_list, mut has_library) = (false, false);
        while let Some(key) = map.next_key_seed(AnyValue(&mut table.placeholders))? {
            match key.as_deref() {
                Some("solutions") => (table.kernels, has_list) = (map.next_value_seed(SolutionList)?, true),
                Some("library") => (_, has_library) = (map.next_value_seed(AnyValue(&mut table.placeholders))?, true),
                other => {
                    table.gpus.extend(other.filter(|key| Target::parse(key).is_ok()).map(str::to_owned));
                    check_count(table.gpus.len())?;
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(TensileTable { has_solutions: has_list && has_library, ..table })
    }
}

/// The part of a solution that matters here. Only hipBLASLt names the kernel apart from the solution.
#[derive(Deserialize)]
struct Solution {
    name: String,
    #[serde(rename = "kernelName")]
    kernel_name: Option<String>,
}

/// Reads the solutions one by one, and keeps their kernels.
struct SolutionList;

impl<'de> DeserializeSeed<'de> for SolutionList {
    type Value = Vec<Kernel>;

    fn deserialize<D: Deserializer<'de>>(self, decoder: D) -> Result<Vec<Kernel>, D::Error> {
        decoder.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for SolutionList {
    type Value = Vec<Kernel>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of solutions")
    }

    fn visit_seq<List: SeqAccess<'de>>(self, mut list: List) -> Result<Vec<Kernel>, List::Error> {
        let mut kernels = Vec::new();
        while let Some(solution) = list.next_element::<Solution>()? {
            let name = solution.kernel_name.unwrap_or(solution.name);
            let isa = name.split('_').find_map(|part| part.strip_prefix("ISA")?.parse().ok());
            kernels.push(Kernel { name: NameHash::of(name.as_bytes()), isa });
            check_count(kernels.len())?;
        }
        Ok(kernels)
    }
}

/// Reads a value of any kind, and adds the placeholders in it to a set. Its result is the value if that is a name.
struct AnyValue<'a>(&'a mut BTreeSet<String>);

impl<'de> DeserializeSeed<'de> for AnyValue<'_> {
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, decoder: D) -> Result<Option<String>, D::Error> {
        decoder.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for AnyValue<'_> {
    type Value = Option<String>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a number, a text, a list or a map")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Option<String>, Map::Error> {
        let (mut kind, mut name) = (None, None);
        while let Some((key, value)) = next_entry(&mut map, self.0)? {
            match key.as_deref() {
                Some("type") => kind = value,
                Some("value") => name = value,
                _ => {}
            }
        }
        if kind.as_deref() == Some("Placeholder") {
            self.0.insert(name.ok_or_else(|| Error::custom("a placeholder names no file"))?);
            check_count(self.0.len())?;
        }
        Ok(None)
    }

    fn visit_seq<List: SeqAccess<'de>>(self, mut list: List) -> Result<Option<String>, List::Error> {
        while list.next_element_seed(AnyValue(self.0))?.is_some() {}
        Ok(None)
    }

    fn visit_str<E>(self, text: &str) -> Result<Option<String>, E> {
        Ok((text.len() <= MAX_NAME).then(|| text.to_owned()))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Option<String>, E> {
        Ok(None)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Option<String>, E> {
        Ok(None)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Option<String>, E> {
        Ok(None)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Option<String>, E> {
        Ok(None)
    }

    fn visit_unit<E>(self) -> Result<Option<String>, E> {
        Ok(None)
    }
}

/// A map's key and value, each as far as it is a name.
type NamedEntry = (Option<String>, Option<String>);

fn next_entry<'de, Map: MapAccess<'de>>(
    map: &mut Map,
    placeholders: &mut BTreeSet<String>,
) -> Result<Option<NamedEntry>, Map::Error> {
    let Some(key) = map.next_key_seed(AnyValue(placeholders))? else { return Ok(None) };
    Ok(Some((key, map.next_value_seed(AnyValue(placeholders))?)))
}
