use std::path::PathBuf;

use proptest::prelude::*;

use crate::wrapper::preprocess::{self, has_embed_directive, marked_files};

#[test]
fn directives_are_told_from_names_that_only_look_like_them() {
    for text in ["#embed \"a\"", "x\r\n  # embed<a>", "%:embed A", "#/**/embed A", "#if 1 && \\\n__has_embed(A)"] {
        assert!(has_embed_directive(text.as_bytes()), "{text}");
    }
    for text in ["int embed;", "#include <embedding.h>", "#define embed_size 1", "#if A\n// we embed it"] {
        assert!(!has_embed_directive(text.as_bytes()), "{text}");
    }
    for text in
        [r#"asm(".incbin \"a\"")"#, r#"asm(".INCBIN\t" NAME)"#, r#"".include " "\"a\"""#, r#"".include\t\"a\"""#]
    {
        assert!(preprocess::assembly_reads_file(text.as_bytes()), "{text}");
        assert!(text.contains("NAME") || preprocess::assembly_files(text.as_bytes()) == [b"a"], "{text}");
    }
    for text in ["set.include(x)", "o.include = \"a\"", "o.include_dirs", "a.include"] {
        assert!(!preprocess::assembly_reads_file(text.as_bytes()), "{text}");
    }
}

proptest! {
    #![proptest_config(super::seeded(256))]

    #[test]
    fn a_line_marker_gives_back_any_name(name in "[ -~\té]{1,20}", noise: Vec<u8>) {
        let escape = |byte: u8| match byte {
            b'"' | b'\\' => format!("\\{}", byte as char),
            b' '..=b'~' => (byte as char).to_string(),
            _ => format!("\\{byte:03o}"),
        };
        let marker = format!("# 1 \"{}\" 3\n", name.bytes().map(escape).collect::<String>());
        prop_assert_eq!(marked_files(marker.repeat(2).as_bytes()), [PathBuf::from(name)]);
        let _ = (marked_files(&noise), has_embed_directive(&noise), preprocess::assembly_files(&noise));
    }
}
