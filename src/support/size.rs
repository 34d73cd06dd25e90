//! Sizes as people type and read them.

use anyhow::{Context, Result};

/// Reads `200MB`, `200 mb`, `1.5GiB`, `2G` or plain bytes. K, M, G and T are powers of 1000 unless an `i` follows.
pub fn parse(text: &str) -> Result<u64> {
    exact_bytes(&text.trim().to_lowercase().replace('_', "")).context("expected a size such as 200MB, 1.5GiB or 500000")
}

/// How much a size may grow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Growth {
    Bytes(u64),
    /// A share of the older size.
    PartsPerMillion(u64),
}

impl Growth {
    /// Reads `5%`, `0.5 %`, or a size as [`parse`] does.
    pub fn parse(text: &str) -> Result<Growth> {
        let growth = match text.trim().strip_suffix('%') {
            Some(percent) => scaled(percent.trim_end(), 10_000).map(Growth::PartsPerMillion),
            None => parse(text).ok().map(Growth::Bytes),
        };
        growth.context("expected a percentage such as 5%, or a size such as 10MB")
    }

    /// The bytes that may be added to a size of `old`.
    pub fn bytes_from(self, old: u64) -> u64 {
        match self {
            Growth::Bytes(bytes) => bytes,
            Growth::PartsPerMillion(parts) => {
                (u128::from(old) * u128::from(parts) / 1_000_000).try_into().unwrap_or(u64::MAX)
            }
        }
    }
}

/// A limit must be exact to the byte, so no floating-point number is used.
fn exact_bytes(text: &str) -> Option<u64> {
    let unit = text.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
    scaled(text.strip_suffix(unit)?, unit_size(unit)?)
}

/// A decimal number times `factor`, rounded down.
fn scaled(number: &str, factor: u128) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let product = digits.checked_mul(factor)? / 10_u128.checked_pow(fraction.len() as u32)?;
    product.try_into().ok()
}

fn unit_size(unit: &str) -> Option<u128> {
    let unit = unit.trim_start().trim_end_matches("ytes");
    match unit.strip_suffix('b').unwrap_or(unit) {
        "" => Some(1),
        "k" => Some(1_000),
        "m" => Some(1_000_000),
        "g" => Some(1_000_000_000),
        "t" => Some(1_000_000_000_000),
        "ki" => Some(1 << 10),
        "mi" => Some(1 << 20),
        "gi" => Some(1 << 30),
        "ti" => Some(1 << 40),
        _ => None,
    }
}

/// A size in powers of 1000, such as `1.2 MB`. What would round to `1000.0` goes to the next unit.
pub fn human(bytes: u64) -> String {
    match bytes {
        0..1000 => format!("{bytes} B"),
        1000..999_950 => format!("{:.1} kB", bytes as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        999_950_000.. => format!("{:.2} GB", bytes as f64 / 1e9),
    }
}

/// Like [`human`], for a size that may be negative.
pub fn signed(bytes: i64) -> String {
    let sign = if bytes < 0 { "-" } else { "" };
    format!("{sign}{}", human(bytes.unsigned_abs()))
}

/// The step from one size to another, such as `-1.2 MB (-40.0%)`.
pub fn change(old: u64, new: u64) -> String {
    let sign = if new < old { '-' } else { '+' };
    match old {
        _ if old == new => "0".to_owned(),
        0 => format!("+{} (new)", human(new)),
        _ => format!("{sign}{} ({sign}{})", human(old.abs_diff(new)), percent(old.abs_diff(new), old)),
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}
