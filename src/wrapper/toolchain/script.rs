//! What can be told from the text of a script that stands in for a compiler.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::support::os;

/// A script is read this far.
const MAX_SIZE: u64 = 64 << 10;

pub struct Script(Vec<u8>);

impl Script {
    /// `None` for a program that is neither a script nor a batch file.
    pub fn read(path: &Path) -> Option<Script> {
        let mut file = File::open(path).ok()?;
        let mut text = vec![0; 2];
        file.read_exact(&mut text).ok()?;
        let is_batch_file =
            path.extension().is_some_and(|end| end.eq_ignore_ascii_case("bat") || end.eq_ignore_ascii_case("cmd"));
        if text != b"#!" && !is_batch_file {
            return None;
        }
        file.take(MAX_SIZE).read_to_end(&mut text).ok()?;
        Some(Script(text))
    }

    pub fn text(&self) -> &[u8] {
        &self.0
    }

    /// Whether it speaks of a cache that, unlike ccache, cannot be made to show itself.
    pub fn names_silent_cache(&self) -> bool {
        ["sccache", "buildcache", "cachepot"].iter().any(|name| self.0.contains_str(name))
    }

    /// The program that it ends in, if it is a shell script that does the same every time: one without variables,
    /// conditions, patterns or other files to read.
    pub fn fixed_program(&self) -> Option<PathBuf> {
        let is_shell_script = self.0.lines().next()?.ends_with(b"sh") && (self.0.len() as u64) < MAX_SIZE;
        let lines = self.0.lines().filter(|line| !line.trim_ascii_start().starts_with(b"#"));
        let code = bstr::join(";", lines).replace("\"$@\"", "");
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b" \t;>/.,:=+-_".contains(byte);
        let words = |command| Vec::from_iter(ByteSlice::fields_with(command, char::is_whitespace));
        let commands: Vec<Vec<&[u8]>> = code.split_str(";").map(words).filter(|words| !words.is_empty()).collect();
        let (last, earlier) = commands.split_last()?;
        let is_idle = |command: &Vec<&[u8]>| matches!(command[..], [b"echo", ..] | [b"set", b"-e" | b"-eu"]);
        match last[..] {
            [b"exec", program, ..] | [program, ..]
                if is_shell_script && code.iter().all(is_plain) && earlier.iter().all(is_idle) =>
            {
                Some(os::from_bytes(program).into())
            }
            _ => None,
        }
    }
}
