//! Sizes as people type and read them.

use anyhow::{Context, Result};

/// `200MB`, `200 mb`, `1.5GiB`, `2G` or plain bytes. K, M, G and T are powers of 1000 unless an `i` follows.
pub fn parse(text: &str) -> Result<u64> {
    let parsed = || -> Option<u64> {
        let lower: String = text.trim().to_lowercase().replace('_', "");
        let (number, unit) = lower.split_at(
            lower.find(|character: char| !character.is_ascii_digit() && character != '.').unwrap_or(lower.len()),
        );
        let unit: &str = unit.trim_start().trim_end_matches("ytes");
        let unit: &str = unit.strip_suffix('b').unwrap_or(unit);
        let (prefix, base) = unit
            .strip_suffix('i')
            .filter(|prefix| !prefix.is_empty())
            .map_or((unit, 1000), |prefix| (prefix, 1024_u128));
        let scale: u128 = base.pow(["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)? as u32);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        (digits.checked_mul(scale)? / 10_u128.checked_pow(fraction.len() as u32)?).try_into().ok()
    };
    parsed().context("expected a size such as 200MB, 1.5GiB or 500000")
}

/// In powers of 1000.
pub fn human(bytes: u64) -> String {
    let units: [(u64, &str, usize); 3] = [(999_950_000, "GB", 2), (999_950, "MB", 1), (1000, "kB", 1)];
    match units.into_iter().zip([1e9, 1e6, 1e3]).find(|((from, ..), _)| bytes >= *from) {
        Some(((_, unit, digits), scale)) => format!("{:.digits$} {unit}", bytes as f64 / scale),
        None => format!("{bytes} B"),
    }
}

pub fn signed(bytes: i64) -> String {
    format!("{}{}", if bytes < 0 { "-" } else { "" }, human(bytes.unsigned_abs()))
}

/// The step from one size to another, such as `-1.2 MB (-40.0%)`.
pub fn change(old: u64, new: u64) -> String {
    let sign: char = if new < old { '-' } else { '+' };
    match old {
        _ if old == new => "0".to_owned(),
        0 => format!("+{} (new)", human(new)),
        _ => format!("{sign}{} ({sign}{})", human(old.abs_diff(new)), percent(old.abs_diff(new), old)),
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}
