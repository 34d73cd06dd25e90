//! Names for families of GPUs, such as `gfx110X-dgpu`, with the members that ROCm's build system TheRock gives them.

/// What a GPU is sold as.
const DISCRETE: &str = "dgpu";
const INTEGRATED: &str = "igpu";
const DATA_CENTRE: &str = "dcgpu";

/// The GPUs of one series that are of one kind.
struct FamilyRow {
    series: &'static str,
    kind: &'static str,
    gpus: &'static [&'static str],
}

const fn row(series: &'static str, kind: &'static str, gpus: &'static [&'static str]) -> FamilyRow {
    FamilyRow { series, kind, gpus }
}

const TABLE: [FamilyRow; 15] = [
    row("gfx900", DISCRETE, &["gfx900"]),
    row("gfx906", DISCRETE, &["gfx906"]),
    row("gfx908", DATA_CENTRE, &["gfx908"]),
    row("gfx90a", DATA_CENTRE, &["gfx90a"]),
    row("gfx90c", INTEGRATED, &["gfx90c"]),
    row("gfx94X", DATA_CENTRE, &["gfx942"]),
    row("gfx950", DATA_CENTRE, &["gfx950"]),
    row("gfx101X", DISCRETE, &["gfx1010", "gfx1011", "gfx1012"]),
    row("gfx103X", DISCRETE, &["gfx1030", "gfx1031", "gfx1032", "gfx1034"]),
    row("gfx103X", INTEGRATED, &["gfx1033", "gfx1035", "gfx1036"]),
    row("gfx110X", DISCRETE, &["gfx1100", "gfx1101", "gfx1102"]),
    row("gfx110X", INTEGRATED, &["gfx1103"]),
    row("gfx115X", INTEGRATED, &["gfx1150", "gfx1151", "gfx1152", "gfx1153"]),
    row("gfx120X", DISCRETE, &["gfx1200", "gfx1201"]),
    row("gfx125X", DATA_CENTRE, &["gfx1250"]),
];

/// The members of `SERIES`, `SERIES-all`, `SERIES-KIND` or `KIND-all`, in any letter case; none for any other name.
pub fn members(name: &str) -> Vec<&'static str> {
    let name = name.to_lowercase();
    let (first, second) = name.split_once('-').unwrap_or((&name, "all"));
    let is_named = |row: &&FamilyRow| match second {
        "all" => row.series.eq_ignore_ascii_case(first) || row.kind == first,
        kind => row.series.eq_ignore_ascii_case(first) && row.kind == kind,
    };
    let mut gpus: Vec<&str> = TABLE.iter().filter(is_named).flat_map(|row| row.gpus).copied().collect();
    gpus.sort_by_key(|gpu| (gpu.len(), *gpu));
    gpus
}

/// The series that have a name of their own, for a message.
pub fn series() -> Vec<&'static str> {
    let mut names: Vec<&str> = TABLE.iter().map(|row| row.series).filter(|name| name.ends_with('X')).collect();
    names.dedup();
    names
}
