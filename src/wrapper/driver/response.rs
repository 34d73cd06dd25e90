//! The text of response files: LLVM's two quoting styles.

/// The rules by which text is cut into words. LLVM chooses by
/// the driver's mode and `--rsp-quoting`, not by host or target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Quoting {
    #[default]
    Gnu,
    Windows,
}

/// The words of a response file that is already decoded.
pub fn split(text: &[u8], quoting: Quoting) -> Vec<Vec<u8>> {
    match quoting {
        Quoting::Gnu => split_gnu(text),
        Quoting::Windows => split_windows(text),
    }
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

/// A backslash escapes any byte, also inside quotes.
fn split_gnu(text: &[u8]) -> Vec<Vec<u8>> {
    let mut words: Vec<Vec<u8>> = Vec::new();
    let mut word: Vec<u8> = Vec::new();
    let mut quote: Option<u8> = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.push(bytes.next().unwrap_or(b'\\')),
            _ if quote == Some(byte) => quote = None,
            _ if quote.is_some() => word.push(byte),
            b'"' | b'\'' => quote = Some(byte),
            _ if !is_blank(byte) => word.push(byte),
            _ if !word.is_empty() => words.push(std::mem::take(&mut word)),
            _ => {}
        }
    }
    if !word.is_empty() {
        words.push(word);
    }
    // LLVM hands arguments on as C strings.
    for word in &mut words {
        word.truncate(word.iter().position(|&byte| byte == 0).unwrap_or(word.len()));
    }
    words
}

/// Backslashes are text, unless a quote follows them.
fn split_windows(mut text: &[u8]) -> Vec<Vec<u8>> {
    let mut words: Vec<Vec<u8>> = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quoted: bool = false;
    while let Some(&byte) = text.first() {
        let mut length: usize = 1;
        if !quoted && (is_blank(byte) || byte == 0) {
            words.extend(word.take());
        } else {
            let word: &mut Vec<u8> = word.get_or_insert_default();
            match text {
                [b'\\', ..] => {
                    length = text.iter().take_while(|&&byte| byte == b'\\').count();
                    let before_quote: bool = text.get(length) == Some(&b'"');
                    word.extend(std::iter::repeat_n(b'\\', if before_quote { length / 2 } else { length }));
                    if before_quote && length % 2 == 1 {
                        word.push(b'"');
                        length += 1;
                    }
                }
                [b'"', b'"', ..] if quoted => {
                    word.push(b'"');
                    length = 2;
                }
                [b'"', ..] => quoted = !quoted,
                _ => word.push(byte),
            }
        }
        text = &text[length..];
    }
    words.extend(word);
    words
}

/// The inverse of [`split`]. GNU rules cannot spell an empty word.
pub fn join<'a>(words: impl IntoIterator<Item = &'a [u8]>, quoting: Quoting) -> Vec<u8> {
    // The leading blank keeps a first word from passing for a byte order mark.
    let mut text: Vec<u8> = vec![b' '];
    for word in words {
        match quoting {
            Quoting::Gnu => quote_gnu(word, &mut text),
            Quoting::Windows => quote_windows(word, &mut text),
        }
        // Not a newline: under Windows rules that would end the arguments of /link.
        text.push(b' ');
    }
    text
}

fn quote_gnu(word: &[u8], text: &mut Vec<u8>) {
    for &byte in word {
        if is_blank(byte) || b"\\\"'".contains(&byte) {
            text.push(b'\\');
        }
        text.push(byte);
    }
}

fn quote_windows(word: &[u8], text: &mut Vec<u8>) {
    let mut slashes: usize = 0;
    text.push(b'"');
    for &byte in word {
        if byte == b'"' {
            text.extend(std::iter::repeat_n(b'\\', slashes + 1));
        }
        slashes = if byte == b'\\' { slashes + 1 } else { 0 };
        text.push(byte);
    }
    text.extend(std::iter::repeat_n(b'\\', slashes));
    text.push(b'"');
}
