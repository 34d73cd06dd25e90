//! The seeded choice of a case, one dimension at a time.

use sha2::{Digest, Sha256};

/// One way in which cases differ.
pub struct Dimension<Case: 'static> {
    /// Seeds its choices, so that a new dimension leaves those of the others as they were.
    pub name: &'static str,
    /// How many in a hundred cases take the first choice, which is the plainest. The others share the rest.
    pub plain_percent: u64,
    pub choices: &'static [fn(&mut Case)],
}

/// The index of the choice in each dimension. 0 is the plainest.
pub type Choices = Vec<usize>;

pub fn choose<Case>(dimensions: &[Dimension<Case>], seed: u64, number: u64) -> Choices {
    let choose_one = |dimension: &Dimension<Case>| {
        let digest = Sha256::digest(format!("{seed} {number} {}", dimension.name));
        let random = u64::from_le_bytes(*digest.first_chunk().unwrap());
        if random % 100 < dimension.plain_percent {
            0
        } else {
            1 + (random / 100) as usize % (dimension.choices.len() - 1)
        }
    };
    dimensions.iter().map(choose_one).collect()
}

pub fn build<Case: Default>(dimensions: &[Dimension<Case>], choices: &Choices) -> Case {
    let mut case = Case::default();
    for (dimension, choice) in dimensions.iter().zip(choices) {
        dimension.choices[*choice](&mut case);
    }
    case
}
