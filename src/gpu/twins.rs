//! The GPUs that may get the same code. The table only says where to look: the wrapper asks the compiler about each.

use super::target;

/// gfx909 has the features of gfx900 too, but the device libraries single it out.
const SETS: [&[&str]; 5] = [
    &["gfx900", "gfx902", "gfx90c"],
    &["gfx1011", "gfx1012"],
    &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"],
    &["gfx1150", "gfx1152"],
    &["gfx1200", "gfx1201"],
];

/// The processors that may be twins of this one, and itself. Their names are equally long.
pub fn set_of(processor: &str) -> Option<&'static [&'static str]> {
    SETS.into_iter().find(|set| set.contains(&processor))
}

/// The indexes of the target ids that may be twins, in sets of two or more. Twins have the same features, such as
/// `:xnack-`.
pub fn candidates(archs: &[impl AsRef<str>]) -> Vec<Vec<usize>> {
    let kind = |index: usize| {
        let arch: &str = archs[index].as_ref();
        let processor = target::processor_of(arch);
        Some((set_of(processor)?, &arch[processor.len()..]))
    };
    let mut sets: Vec<Vec<usize>> = Vec::new();
    for index in (0..archs.len()).filter(|&index| kind(index).is_some()) {
        match sets.iter_mut().find(|set| kind(set[0]) == kind(index)) {
            Some(set) => set.push(index),
            None => sets.push(vec![index]),
        }
    }
    sets.retain(|set| set.len() > 1);
    sets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn candidates_are_of_one_set_and_have_the_same_features() {
        let archs = ["gfx1030", "gfx1100", "gfx900:xnack-", "gfx1036", "gfx902", "gfx90c:xnack-", "gfx1200"];
        assert_eq!(candidates(&archs), [[0, 3], [2, 5]]);
    }
}
