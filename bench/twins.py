"""What a compile gains when GPUs that get the same code share one job, and what splitting gains on the new driver."""

from pathlib import Path

from inputs import CLANG, GUARD, in_rocm_7
from measure import Command, Cost, compare, median, once, output
from split import FOUR_ARCHS, SPLIT, norm, report

RDNA_2 = [f"gfx103{step}" for step in range(7)]
WINDOWS_RELEASE = [
    *(f"gfx101{step}" for step in range(3)),
    *RDNA_2,
    *(f"gfx11{series}{step}" for series in (0, 5) for step in range(4)),
    "gfx1200",
    "gfx1201",
]
TWINS = "--guard-twins=on"
ROUNDS = 5
PLANNING_ROUNDS = 50
# HIP 7.2's headers and device libraries are made for clang 22.
RESOURCES = "/usr/lib/llvm-22/lib/clang/22"
FOR_NEW_CLANG = ["-resource-dir", RESOURCES, f"--rocm-device-lib-path={RESOURCES}/amdgcn/bitcode"]


def twins() -> None:
    """ggml's norm.cu against bare clang. The guard examines a toolchain once, which is given by itself."""
    explain: Command = [GUARD, "explain", TWINS, *norm(WINDOWS_RELEASE)]
    first, again = once(explain), once(explain)
    print(f"examining the toolchain for twenty GPUs, once: CPU {first.cpu - again.cpu:.1f} s", flush=True)
    cases: list[tuple[str, list[str], Command]] = [
        ("gfx1030 to gfx1036, twins", RDNA_2, [GUARD, TWINS]),
        ("twenty GPUs, twins and split, two jobs", WINDOWS_RELEASE, [*SPLIT, TWINS]),
    ]
    for case, archs, guard in cases:
        bare = once(norm(archs))
        report(f"{case} (bare CPU {bare.cpu:.0f} s)", once([*guard, *norm(archs)]), bare)
    no_twins()


def no_twins() -> None:
    """Two compiles differ by more than twins could cost. So it shows that both run the same commands, and times only
    the planning, where twins are looked for."""
    command = norm(FOUR_ARCHS)
    plans: list[Command] = [[GUARD, "explain", *setting, *command] for setting in ([], [TWINS])]
    steps = [[line for line in output(plan).splitlines() if not line.startswith("why:")] for plan in plans]
    if steps[0] != steps[1]:
        raise SystemExit(f"twins change a compile that has none: {steps}")
    off, on = compare(PLANNING_ROUNDS, *plans)
    whole = once([GUARD, *command])
    with_twins = Cost(whole.wall + on.wall - off.wall, whole.cpu + on.cpu - off.cpu)
    report("no twins in the list, twins on against off", with_twins, whole)


def timed_in_tree(command: Command) -> Cost:
    """Without the time that entering the tree takes."""
    once(in_rocm_7(["bash", "-c", 'TIMEFORMAT=%R,%U,%S; { time "$@"; } 2>cost', "-", *command]))
    wall, user, system = (float(number) for number in Path("cost").read_text().splitlines()[-1].split(","))
    return Cost(wall, user + system)


def split_new() -> None:
    """ggml's norm.cu for four architectures with the clangs that default to the new driver. The cases take turns."""
    for clang in ("clang++-23", "clang++-24"):
        command = [*(clang if word == CLANG else word for word in norm(FOUR_ARCHS)), *FOR_NEW_CLANG]
        timed_in_tree([GUARD, "explain", *command])
        cases = [command, [*SPLIT, *command], [*command, "--offload-jobs=2"]]
        rounds = [[timed_in_tree(case) for case in cases] for _ in range(ROUNDS)]
        bare, split, own_jobs = (median(costs) for costs in zip(*rounds, strict=True))
        print(f"{clang}, bare: wall {bare.wall:.1f} s, CPU {bare.cpu:.1f} s", flush=True)
        report(f"{clang}, split, two jobs", split, bare)
        report(f"{clang} --offload-jobs=2", own_jobs, bare)
