//! Compares what the preprocessor makes of a source for two GPUs, and looks in it for the ways to tell them apart that
//! come after preprocessing. Pure.
//!
//! The text has the macro definitions, because `-E` leaves the macros in a line such as `#pragma unroll N` as they are.
//! Only the definitions that a pragma can reach are compared. The others differ, if only in the GPU's name.

use std::collections::{BTreeSet, HashMap};

use bstr::ByteSlice;

use super::Fingerprint;
use crate::support::key::Key;

/// The names by which code can ask which GPU it is for, each with what to say of it.
/// `__builtin_amdgcn_is_invocable` is not one: it asks for features, which twins share.
const ASKING: [(&str, &str); 2] = [
    ("__oclc_ISA_version", "the source reads __oclc_ISA_version"),
    ("__builtin_amdgcn_processor_is", "the source uses __builtin_amdgcn_processor_is"),
];
const ASSEMBLY_MAY_ASK: &str = "assembly in the source may ask which GPU it is for";
/// The words before string literals that name a symbol or are assembly, which the compiler joins and decodes.
const ASSEMBLY_KEYWORDS: [&str; 3] = ["asm", "__asm", "__asm__"];
const SYMBOL_KEYWORDS: [&str; 4] = ["alias", "__alias__", "weakref", "__weakref__"];
/// The directives that assembly may have. Any other, like any symbol with a dot in front, may depend on the GPU or read
/// a file.
const PLAIN_DIRECTIVES: [&str; 14] = [
    "align", "balign", "byte", "endr", "global", "globl", "long", "p2align", "quad", "rept", "short", "symver", "weak",
    "word",
];

/// The fingerprint of one GPU's text, and of the warnings that came with it.
pub fn fingerprint(text: &[u8], warnings: &[u8]) -> Fingerprint {
    if marker(text.trim_ascii_start().lines().next().unwrap_or_default()).is_none() {
        return Err("the preprocessed text does not say where its lines come from");
    }
    let mut unit = Unit::read(text);
    unit.add_definitions_for_pragmas();
    if let Some(doubt) = way_to_ask(&unit.code) {
        return Err(doubt);
    }
    let mut key = Key::default();
    key.add_bytes("code", &unit.code);
    key.add_bytes("places", &unit.places);
    for line in warnings.lines().filter(|line| !line.contains_str(" generated when compiling for ")) {
        key.add_bytes("warning", line);
    }
    Ok(key.finish())
}

/// Whether text names one of the assembler's own symbols for the GPU's version.
pub fn has_assemblers_version(text: &[u8]) -> bool {
    ["gfx_generation", "machine_version"].iter().any(|name| text.contains_str(name))
}

#[derive(Default)]
struct Unit<'a> {
    /// The lines that the compiler reads.
    code: Vec<u8>,
    /// The file and the number of each, which debug information and diagnostics record.
    places: Vec<u8>,
    pragmas: Vec<&'a [u8]>,
    /// Each macro's `#define` and `#undef` lines, with how much code came before them.
    definitions: HashMap<&'a [u8], Vec<(usize, &'a [u8])>>,
}

impl<'a> Unit<'a> {
    fn read(mut text: &'a [u8]) -> Unit<'a> {
        let mut unit = Unit::default();
        let (mut number, mut file, mut last_file): (u64, &[u8], &[u8]) = (0, b"", b"");
        while !text.is_empty() {
            let (line, rest) = text.split_at(end_of_line(text));
            text = rest;
            let line_breaks = line.find_iter("\n").count() as u64;
            let directive = line.strip_prefix(b"#define ").or(line.strip_prefix(b"#undef "));
            if let Some(marked) = marker(line).filter(|_| line_breaks <= 1) {
                (number, file) = marked;
                continue;
            } else if let Some(name) = directive.and_then(|rest| identifiers(rest).next()).filter(|_| line_breaks <= 1)
            {
                unit.definitions.entry(name).or_default().push((unit.code.len(), line));
            } else if !line.trim_ascii().is_empty() {
                if file != std::mem::replace(&mut last_file, file) {
                    unit.places.extend_from_slice(file);
                }
                unit.places.extend(number.to_le_bytes());
                unit.code.extend_from_slice(line);
                unit.pragmas.extend(line.trim_ascii_start().starts_with(b"#").then_some(line));
            }
            number = number.saturating_add(line_breaks);
        }
        unit
    }

    /// Adds to the code every definition that a pragma may expand. One that pastes tokens may come to any macro.
    fn add_definitions_for_pragmas(&mut self) {
        let mut reached: BTreeSet<&[u8]> = BTreeSet::new();
        let mut waiting: Vec<&[u8]> = self.pragmas.iter().flat_map(|line| identifiers(line)).collect();
        let mut pastes = false;
        while let Some(name) = waiting.pop() {
            let Some(definitions) = self.definitions.get(name).filter(|_| reached.insert(name)) else { continue };
            pastes |= definitions.iter().any(|(_, line)| line.contains_str("##") || line.contains_str("%:%:"));
            waiting.extend(definitions.iter().flat_map(|(_, line)| identifiers(line)));
        }
        if pastes {
            reached.extend(self.definitions.keys());
        }
        for (code_before, line) in reached.into_iter().flat_map(|name| &self.definitions[name]) {
            self.places.extend(code_before.to_le_bytes());
            self.code.extend_from_slice(line);
        }
    }
}

/// The length of the first line with its line break. A raw string is a part of the line that it begins in.
fn end_of_line(text: &[u8]) -> usize {
    let mut end = 0;
    loop {
        let rest = &text[end..];
        let line_end = rest.find_byte(b'\n').map_or(rest.len(), |at| at + 1);
        let Some(start) = rest[..line_end].find("R\"") else { return end + line_end };
        let after = raw_string(&rest[start..]).map_or(&rest[start + 2..], |(_, after)| after);
        end = text.len() - after.len();
    }
}

/// The content of the raw string that the text begins with, and what follows it.
fn raw_string(text: &[u8]) -> Option<(&[u8], &[u8])> {
    const MAX_DELIMITER: usize = 16;
    let text = text.strip_prefix(b"R\"")?;
    let length = text.iter().take(MAX_DELIMITER + 1).position(|byte| b"()\\ \t\n".contains(byte))?;
    let (delimiter, rest) = text.split_at(length);
    // One that is never closed takes all the rest, so that no text is searched twice.
    let content = rest.strip_prefix(b"(")?;
    Some(content.split_once_str(&[b")", delimiter, b"\""].concat()).unwrap_or((content, b"")))
}

/// The line number and the file in a line such as `# 12 "a.h" 1 3`, without its flags.
fn marker(line: &[u8]) -> Option<(u64, &[u8])> {
    let (number, rest) = line.strip_prefix(b"# ").or(line.strip_prefix(b"#line "))?.split_once_str(" ")?;
    Some((number.to_str().ok()?.parse().ok()?, &rest[..=rest.rfind_byte(b'"')?]))
}

fn is_in_identifier(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn identifiers(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !is_in_identifier(byte)).filter(|word| !word.is_empty())
}

fn way_to_ask(code: &[u8]) -> Option<&'static str> {
    let asks = |text: &[u8]| ASKING.iter().find(|(name, _)| text.contains_str(name)).map(|(_, doubt)| *doubt);
    let in_assembly = |operands: &[u8]| match literals(operands) {
        Some((text, [b':' | b')', ..])) if is_plain_assembly(&text) => asks(&text),
        _ => Some(ASSEMBLY_MAY_ASK),
    };
    let in_symbol = |operands: &[u8]| literals(operands).map_or(Some(ASSEMBLY_MAY_ASK), |(name, _)| asks(&name));
    asks(code)
        .or_else(|| ASSEMBLY_KEYWORDS.iter().flat_map(|keyword| operands_of(code, keyword)).find_map(in_assembly))
        .or_else(|| SYMBOL_KEYWORDS.iter().flat_map(|keyword| operands_of(code, keyword)).find_map(in_symbol))
}

/// The rest of the code behind each `KEYWORD (`, where qualifiers such as `volatile` may come between the two.
fn operands_of<'a>(code: &'a [u8], keyword: &'a str) -> impl Iterator<Item = &'a [u8]> {
    /// Far more than all qualifiers together take.
    const MAX_GAP: usize = 4096;
    code.find_iter(keyword).filter_map(move |at| {
        let (before, after) = (&code[..at], &code[at + keyword.len()..]);
        let is_whole_word = !before.last().into_iter().chain(after.first()).any(is_in_identifier);
        let is_gap = |byte: &&u8| is_in_identifier(byte) || byte.is_ascii_whitespace();
        after[after.iter().take(MAX_GAP).take_while(is_gap).count()..].strip_prefix(b"(").filter(|_| is_whole_word)
    })
}

/// The string literals that the code begins with, joined, and what follows them. `None` if one has an escape that may
/// spell a name.
fn literals(mut code: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut joined = Vec::new();
    loop {
        code = code.trim_ascii_start();
        if let Some((content, rest)) = raw_string(code) {
            joined.extend_from_slice(content);
            code = rest;
            continue;
        }
        let Some(content) = code.strip_prefix(b"\"") else { return Some((joined, code)) };
        code = content;
        loop {
            let (byte, rest) = match code {
                [b'"', rest @ ..] => break code = rest,
                [b'\\', b'n' | b'r' | b't', rest @ ..] => (b' ', rest),
                [b'\\', ..] | [] => return None,
                [byte, rest @ ..] => (*byte, rest),
            };
            joined.push(byte);
            code = rest;
        }
    }
}

/// Whether assembly has only instructions, local labels and plain directives.
fn is_plain_assembly(text: &[u8]) -> bool {
    let is_plain = |at: usize| {
        let name = text[at + 1..].split(|byte| !is_in_identifier(byte)).next().unwrap_or_default();
        // As in `llvm.ctpop`, `1.0` or `v0.l`. An operand such as `%0` may print as nothing of the kind.
        let continues_word = text[..at].last().is_some_and(is_in_identifier);
        continues_word || name.starts_with(b"L") || PLAIN_DIRECTIVES.iter().any(|plain| name == plain.as_bytes())
    };
    let reads_file = [".incbin", ".include"].iter().any(|name| text.to_ascii_lowercase().contains_str(name));
    text.find_iter(".").all(is_plain) && !has_assemblers_version(text) && !reads_file && !text.contains(&b'\\')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn of(body: &str) -> Fingerprint {
        fingerprint(format!("# 1 \"k.hip\"\n{body}").as_bytes(), b"")
    }

    #[test]
    fn definitions_count_only_where_a_pragma_reaches_them() {
        assert_eq!(of("#define __gfx1030__ 1\n\nint a;\n"), of("\n#define RDNA 2\nint a;\n"));
        assert_eq!(of("\n\nint a;\n"), of("# 1 \"empty.h\" 1\n#define A\n# 3 \"k.hip\" 2\nint a;\n"));
        for (one, other) in [
            ("#define N 2\n#pragma unroll N\n", "#define N 4\n#pragma unroll N\n"),
            ("#define M 2\n#define N (M)\n #pragma unroll N\n", "#define M 4\n#define N (M)\n #pragma unroll N\n"),
            ("#define N 2\n#pragma unroll N\n\n", "\n#pragma unroll N\n#define N 2\n"),
            ("#define AB 2\n#define N A##B\n#pragma unroll N\n", "#define AB 4\n#define N A##B\n#pragma unroll N\n"),
            ("s = R\"x(\n#define A\n)x\";\n", "s = R\"x(\n#define B\n)x\";\n"),
            ("int a;\n", "\nint a;\n"),
            ("int a;\n", "# 1 \"other.h\"\nint a;\n"),
        ] {
            assert_ne!(of(one), of(other), "{one}");
        }
    }

    #[test]
    fn assembly_is_trusted_only_if_it_is_plain() {
        for plain in [
            r#"asm volatile("v_add_f32 %0, 1.0, %1\n" ".Lnext: s_nop 0" : "=v"(a) : "v"(b));"#,
            r#"int f() __asm__("" "llvm.amdgcn.ds.swizzle"); __asm(".globl x"); puts("asm"); alias(1); chasm(x);"#,
        ] {
            assert!(of(plain).is_ok(), "{plain}");
        }
        for asking in [
            r#"asm("s_mov_b32 %0, .amdgcn.gfx_generation_stepping");"#,
            r#"__asm__ __volatile__ ("s_mov_b32 %0, .op" "tion.machine_" "version_stepping");"#,
            r#"asm(R"(.if 1)");"#,
            r#"asm("s_mov_b32 s0, \056amdgcn");"#,
            r#"asm((text()));"#,
            r#"asm("x.INCBIN y");"#,
            r#"extern int v asm("__oclc_" "ISA_version");"#,
            r#"static int v __attribute__((weakref("__oclc_ISA" "_version")));"#,
            "if (__builtin_amdgcn_processor_is(\"gfx1031\"))",
        ] {
            assert!(of(asking).is_err(), "{asking}");
        }
        assert!(fingerprint(b"int a;\n", b"").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_read_and_a_changed_line_of_code_is_seen(
            pieces in prop::collection::vec(prop::sample::select(vec![
                "\n", "#define ", "#undef ", "#pragma ", "# 7 \"a\"", "R\"", "x(", ")x\"", "\"", "\\", "asm(", "alias(", ".",
                "##", " ", "N", "é",
            ]), 0..40)
        ) {
            let text = pieces.concat();
            let (one, other) = (of(&format!("{text}\nint a;\n")), of(&format!("{text}\nint b;\n")));
            prop_assert!(one.is_err() || one != other);
        }
    }
}
