"""The results, speed and memory of `shrink`."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

from inputs import GUARD, ROCSPARSE, bundler_command, bundles, extract, shipped_ggml_hip
from measure import megabytes, once, peak_megabytes


def shrink() -> None:
    """The shipped library, against clang-offload-bundler over the same bundles in turn."""
    library = shipped_ggml_hip()
    extracted = extract(library)
    for level in (3, 19):
        ours = once([GUARD, "shrink", library, "--level", level, "-o", "small.so"]).wall
        theirs = sum(once(bundler_command(code_objects, level)).wall for code_objects in extracted)
        print(
            f"ggml-hip, level {level}: {megabytes('small.so'):.1f} MB in {ours:.1f} s,",
            f"{theirs / ours:.1f} times faster than the bundler",
        )
    once([GUARD, "shrink", library, "--keep-arch", "gfx1100", "-o", "pruned.so"])
    print(f"pruned to gfx1100: {megabytes('pruned.so'):.1f} MB")


def compressed_size(groups: Iterable[Iterable[bytes]], *options: str) -> int:
    """The total size when the zstd program compresses each group as one stream."""
    total = 0
    for group in groups:
        stream = b"".join(group)
        total += len(subprocess.check_output(["zstd", *options, f"--stream-size={len(stream)}"], input=stream))
    return total


def tuning() -> None:
    """Every tenth bundle of the shipped library, with its code objects in other orders and with other options."""
    groups = [[code.path.read_bytes() for code in bundle] for bundle in extract(shipped_ggml_hip())[::10]]
    default = ("-19", "--long=27")
    usual = compressed_size(groups, *default)
    others = {
        "reversed": compressed_size((reversed(group) for group in groups), *default),
        "largest first": compressed_size((sorted(group, key=len, reverse=True) for group in groups), *default),
        "no long-distance matching": compressed_size(groups, "-19"),
        "level 22": compressed_size(groups, "--ultra", "-22", "--long=27"),
    }
    for name, size in others.items():
        print(f"{name}: {size / usual - 1:+.2%}")


def large() -> None:
    """rocSPARSE's largest bundle alone, and then the whole library."""
    largest = max(bundles(ROCSPARSE), key=lambda bundle: bundle.size)
    with ROCSPARSE.open("rb") as file:
        file.seek(largest.offset)
        Path("huge").write_bytes(file.read(largest.size))
    cost = once([GUARD, "shrink", "huge", "-o", "small"])
    print(f"one bundle of {megabytes('huge'):.0f} MB: {cost.cpu / cost.wall:.1f} cores busy")
    peak = peak_megabytes([GUARD, "shrink", ROCSPARSE, "--allow-old-runtime", "-o", "small.so"])
    print(f"rocSPARSE: {megabytes(ROCSPARSE):.0f} to {megabytes('small.so'):.0f} MB, in {peak:.0f} MB of memory")
