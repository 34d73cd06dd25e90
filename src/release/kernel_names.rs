//! The names of kernels, and the templates that they are instances of.

use crate::support::os;

const ANONYMOUS: &str = "(anonymous namespace)";

/// A C++ name as it is written in the source. Any other name stays as it is.
pub fn demangle(name: &[u8]) -> String {
    if name.starts_with(b"_Z")
        && let Ok(symbol) = cpp_demangle::Symbol::new(name)
        && let Ok(demangled) = symbol.demangle()
    {
        return demangled;
    }
    os::lossless(name)
}

/// The name that all instances of a kernel share: `ns::scale` for `void ns::scale<float, 4>(float*)`.
///
/// It is taken from the demangled name, which is all that a stored report has.
pub fn template_of(kernel: &str) -> &str {
    let name = without_return_type(kernel);
    if let Some(problem_type) = tensile_problem_type(name) {
        return problem_type;
    }
    let opens_arguments = |at: &usize| !name[*at..].starts_with(ANONYMOUS);
    match name.match_indices(['<', '(']).map(|(at, _)| at).find(opens_arguments) {
        Some(end) if end > 0 => &name[..end],
        _ => name,
    }
}

/// A demangled name without the `void` that the name of each template kernel begins with.
pub fn without_return_type(kernel: &str) -> &str {
    kernel.strip_prefix("void ").unwrap_or(kernel)
}

/// A demangled name up to its parameter list, and that list if it ends with one.
pub fn split_off_parameters(kernel: &str) -> (&str, Option<&str>) {
    let mut depth: usize = 0;
    for (at, character) in kernel.char_indices().rev() {
        match character {
            ')' => depth += 1,
            _ if depth == 0 => break,
            '(' if depth == 1 && at > 0 => return (&kernel[..at], Some(&kernel[at..])),
            '(' => depth -= 1,
            _ => {}
        }
    }
    (kernel, None)
}

/// Tensile names a generated kernel by the problem that it solves, and then by its tuning, from the tile size on:
/// `Cijk_Ailk_Bljk_HHS_BH_MT128x128x16_…`.
fn tensile_problem_type(name: &str) -> Option<&str> {
    let (problem_type, tuning) = name.split_once("_MT")?;
    let is_tensile = problem_type.contains("Cijk_") && tuning.starts_with(|first: char| first.is_ascii_digit());
    is_tensile.then_some(problem_type)
}
