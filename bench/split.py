"""What a compile gains when each architecture is a job, and a cache entry, of its own."""

import os
from collections.abc import Sequence
from pathlib import Path

from inputs import CLANG, GUARD, write_source
from measure import Command, Cost, compare, once, output
from wrapper import GGML, GGML_FLAGS, TWENTY_ARCHS

FOUR_ARCHS = ["gfx90a", "gfx942", "gfx1030", "gfx1100"]
SPLIT: Command = [GUARD, "--guard-split=on", "--guard-jobs=2"]
BARE_CACHE: Command = ["ccache"]
SPLIT_CACHE: Command = [*SPLIT, "ccache"]
HIT_ROUNDS = 50

TINY_KERNEL = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, decltype(sizeof 0), void *);
__attribute__((global)) void kernel(int *out) { *out += 1; }
"""


def clang(archs: Sequence[str], source: Command) -> Command:
    return [CLANG, "-O3", *(f"--offload-arch={arch}" for arch in archs), "-MD", "-c", "-o", "unit.o", *source]


def norm(archs: Sequence[str]) -> Command:
    return clang(archs, [*GGML_FLAGS, "-x", "hip", GGML / "src/ggml-cuda/norm.cu"])


def cache_kilobytes() -> float:
    """The size of ccache's results and manifests."""
    files = Path(os.environ["CCACHE_DIR"]).glob("?/?/*")
    return sum(file.stat().st_size for file in files if file.name != "stats") / 1e3


def cache_counts() -> str:
    """ccache's hits and misses since the last call."""
    counts = dict(line.split("\t") for line in output(["ccache", "--print-stats"]).splitlines())
    once(["ccache", "--zero-stats"])
    hits = int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"])
    return f"{hits} hits, {counts['cache_miss']} misses"


def report(case: str, cost: Cost, bare: Cost) -> None:
    print(f"{case}: wall ratio {cost.wall / bare.wall:.3f}, CPU ratio {cost.cpu / bare.cpu:.3f}", flush=True)


def report_hit(case: str, command: Command) -> None:
    bare, guard = compare(HIT_ROUNDS, [*BARE_CACHE, *command], [*SPLIT_CACHE, *command])
    print(f"{case}: a bare hit {bare.wall * 1e3:.1f} ms, ratio {guard.wall / bare.wall:.2f}", flush=True)


def bare_compile() -> Cost:
    """Times clang alone, from inside a ccache miss, so that one compile also leaves the entry for a bare hit."""
    # ccache's prefix takes no options.
    timer = Path("timer").resolve()
    timer.write_text('#!/bin/sh\nexec /usr/bin/time -o cost -f %e,%U,%S "$@"\n')
    timer.chmod(0o755)
    once(["env", f"CCACHE_PREFIX={timer}", *BARE_CACHE, *norm(FOUR_ARCHS)])
    wall, user, system = (float(number) for number in Path("cost").read_text().split(","))
    return Cost(wall, user + system)


def whole_entry_kilobytes(cached_archs: Sequence[str]) -> float:
    """The size of the entry for a whole object, which is all that a compile stores when it is not split.

    In another order the list is a new command to ccache, but its parts are not, so only that entry is added.
    """
    before = cache_kilobytes()
    once([*SPLIT_CACHE, *norm(cached_archs[::-1])])
    return cache_kilobytes() - before


def cached(bare: Cost) -> None:
    """The cases behind ccache, which starts with the bare compile's entry alone."""
    bare_size = cache_kilobytes()
    first_three, last_three = FOUR_ARCHS[:3], FOUR_ARCHS[1:]
    once([*SPLIT_CACHE, *norm(first_three)])
    cache_counts()

    cost = once([*SPLIT_CACHE, *norm(FOUR_ARCHS)])
    report(f"three archs cached, one added ({cache_counts()})", cost, bare)
    both_lists_size = cache_kilobytes() - bare_size

    cost = once([*SPLIT_CACHE, *norm(last_three)])
    report(f"a new list of three cached archs, against the bare four, unscaled ({cache_counts()})", cost, bare)

    report_hit("the same command again, 4 archs", norm(FOUR_ARCHS))

    split_size = both_lists_size - whole_entry_kilobytes(first_three)
    whole_size = whole_entry_kilobytes(FOUR_ARCHS)
    sizes = f"split {split_size:.0f} kB, whole {whole_size:.0f} kB, ratio {split_size / whole_size:.2f}"
    print(f"the cache for 4 archs: {sizes}; without the guard {bare_size:.0f} kB", flush=True)


def split() -> None:
    """ggml's norm.cu for four architectures, against bare clang. Each compile runs once."""
    write_source("tiny.hip", TINY_KERNEL)
    tiny = clang(TWENTY_ARCHS, ["-nogpuinc", "-nogpulib", "tiny.hip"])
    # The guard asks a compiler what it can do only once, which is no part of a compile's cost.
    once([GUARD, "explain", *norm(FOUR_ARCHS)])

    bare = bare_compile()
    print(f"bare: wall {bare.wall:.1f} s, CPU {bare.cpu:.1f} s", flush=True)
    report("cold, two jobs, no cache", once([*SPLIT, *norm(FOUR_ARCHS)]), bare)
    cached(bare)
    report_hit("the same command again, 20 archs, a kernel without headers", tiny)
    new_driver = once([*norm(FOUR_ARCHS), "--offload-new-driver", "--offload-jobs=2"])
    report("clang's --offload-new-driver --offload-jobs=2", new_driver, bare)
