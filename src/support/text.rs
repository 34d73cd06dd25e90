//! Text files in the encodings that shells and editors write.

/// Removes a byte order mark and turns UTF-16 into UTF-8, as LLVM does for response files. Other
/// bytes stay as they are. `None` for UTF-16 that is not valid.
pub fn decode(raw: Vec<u8>) -> Option<Vec<u8>> {
    let unit: fn([u8; 2]) -> u16 = match raw[..] {
        [0xFF, 0xFE, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] => u16::from_be_bytes,
        [0xEF, 0xBB, 0xBF, ..] => return Some(raw[3..].to_vec()),
        _ => return Some(raw),
    };
    let (pairs, []) = raw[2..].as_chunks::<2>() else { return None };
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.ok().map(String::into_bytes)
}
