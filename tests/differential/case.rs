//! One command and its surroundings, as shell text.

use crate::common::System;

/// A compile in a copy of the folder `project`. Every `String` is shell text, and an empty one adds nothing.
#[derive(Clone, Default)]
pub struct Case {
    pub system: System,
    /// Lines that prepare the folder.
    pub setup: Vec<String>,
    /// Where the command starts, if a launcher takes it from there to the project.
    pub start_folder: Option<&'static str>,
    /// Assignments before the whole command.
    pub variables: String,
    /// The guard's own flags, which the bare command lacks.
    pub settings: String,
    pub launcher: String,
    pub compiler: String,
    pub options: String,
    pub depfile_options: String,
    /// `-x hip`, where the inputs need it.
    pub language: String,
    pub inputs: String,
    pub output: String,
    pub redirection: String,
    pub product: Product,
    /// The command runs twice, so that a cache has a hit.
    pub warms_cache: bool,
    pub wants_depfile: bool,
    pub wants_plain_code: bool,
    pub has_two_hip_units: bool,
    pub is_device_only: bool,
    /// One of the GPUs that may be twins, which a source or an option may single out.
    pub twin: &'static str,
}

/// What a command makes, as far as the comparison must know.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Product {
    /// An object, a bundle, text or nothing.
    #[default]
    Compiled,
    /// Device code that a later link will bundle, and compress.
    Relocatable,
    Linked,
    /// Make rules, from `-M` or `-MM`.
    Rules,
}

impl Case {
    pub fn option(&mut self, words: &str) {
        self.is_device_only |= words.contains("-device-only");
        self.options = join(&[&self.options, words]);
    }

    pub fn prepare(&mut self, line: impl Into<String>) {
        self.setup.push(line.into());
    }

    /// Writes a response or configuration file.
    pub fn write_words(&mut self, file: &str, words: &str) {
        self.prepare(format!(r#"printf '"%s"\n' {words} >{file}"#));
    }

    pub fn is_clang_cl(&self) -> bool {
        self.compiler.starts_with("clang-cl")
    }

    /// Options of the GNU driver, as this case's compiler takes them.
    pub fn spell_gnu(&self, options: &str) -> String {
        let prefix = if self.is_clang_cl() { "-clang:" } else { "" };
        options.split(' ').map(|word| format!("{prefix}{word}")).collect::<Vec<_>>().join(" ")
    }

    /// Whether the units have a fixed id, without which each added flag changes the code objects. Two units with one
    /// id do not link.
    pub fn has_fixed_id(&self) -> bool {
        !(self.has_two_hip_units && self.product == Product::Linked)
    }

    /// Fills an empty folder. ccache does not trust new files, so they are made to look old.
    pub fn setup_script(&self) -> String {
        let copy = format!("cp -r {}/. .", shell_words::quote(PROJECT));
        let age = "find . -type f -exec touch -d '1 hour ago' {} +".to_owned();
        [vec![copy], self.setup.clone(), vec![age]].concat().join("\n")
    }

    /// The command, with the guard in front if its path is given.
    pub fn command_script(&self, guard: Option<&str>) -> String {
        let guard = guard.map(|path| join(&[&shell_words::quote(path), &self.settings])).unwrap_or_default();
        let mut command = join(&[
            &self.variables,
            &guard,
            &self.launcher,
            &self.compiler,
            &self.options,
            if self.has_fixed_id() { "-cuid=unit" } else { "" },
            &self.depfile_options,
            &self.language,
            &self.inputs,
            &self.output,
            &self.redirection,
        ]);
        if let Some(folder) = self.start_folder {
            command = format!("(cd {folder}; {command})");
        }
        if self.warms_cache {
            let restore = "find . -mindepth 1 -delete; cp -a ../saved/. .";
            command = format!("compile() {{ {command}; }}\ncp -a . ../saved; compile &>/dev/null; {restore}; compile");
        }
        command
    }

    /// A script that runs the case both ways, each in a new folder.
    pub fn reproduction(&self, guard: &str) -> String {
        let setup = self.setup_script();
        let (bare, guarded) = (self.command_script(None), self.command_script(Some(guard)));
        let enter = r#"cd "$(mktemp -d)"; export CCACHE_DIR=$PWD/ccache; mkdir work; cd work; pwd"#;
        format!(
            "prepare() {{\n{enter}\n{setup}\n}}\nprepare\n{bare}\necho bare: $?\nprepare\n{guarded}\necho guarded: $?"
        )
    }
}

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/differential/project");

/// The parts that are not empty, with blanks between them.
pub fn join(parts: &[&str]) -> String {
    parts.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}
