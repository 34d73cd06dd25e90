"""The results, speed and memory of `shrink`."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from inputs import (
    GUARD,
    ROCBLAS,
    ROCM_7,
    ROCM_7_LIBRARIES,
    ROCSPARSE,
    CodeObject,
    bundler_command,
    bundles,
    extract,
    shipped_ggml_hip,
)
from measure import Command, cost_and_peak, megabytes, once, peak_megabytes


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


def rocblas() -> None:
    """Debian 13's rocBLAS with its kernel folder, and then the kernel files alone at several levels."""
    once(["cp", "-a", "--parents", "-t", ".", *ROCBLAS.glob("*rocblas*")])
    release = Path(*ROCBLAS.parts[1:])
    print(f"before: {megabytes(release):.0f} MB")
    cases: dict[str, list[str | Path]] = {
        "level 3": [release, "--level=3"],
        "level 3, gfx1100": [release, "--level=3", "--keep-arch=gfx1100"],
        "default": [release],
        "default, gfx1100": [release, "--keep-arch=gfx1100"],
    }
    for level in (3, 9, 12, 16, 19):
        options = [f"--level={level}", "--keep-arch=gfx1100"]
        cases[f"gfx1100's kernel files, level {level}"] = [release / "rocblas", *options]
    for name, arguments in cases.items():
        cost, peak = cost_and_peak(
            [GUARD, "shrink", *arguments, "--kernel-files", "--allow-old-runtime", "-o", "small"]
        )
        code = sum(megabytes(file) for file in Path("small").rglob("*co"))
        print(
            f"{name}: {megabytes('small'):.0f} MB, of which kernel files {code:.2f};",
            f"{cost.wall:.1f} s, {cost.cpu / cost.wall:.2f} cores busy, {peak:.0f} MB of memory",
            flush=True,
        )
        shutil.rmtree("small")


def rocblas7() -> None:
    """ROCm 7's rocBLAS, whose library and most kernel files come compressed."""

    def sizes(release: Path) -> str:
        library, kernels = megabytes(release / "librocblas.so.5"), megabytes(release / "rocblas")
        return f"{library + kernels:.0f} MB: library {library:.1f}, kernel folder {kernels:.1f}"

    release, small = Path("release"), Path("small")
    shutil.copytree(ROCM_7_LIBRARIES / "rocblas/5", release / "rocblas/5")
    shutil.copy(ROCM_7_LIBRARIES / "librocblas.so.5", release)
    print(f"before: {sizes(release)}")
    for name, options in (("all GPUs", []), ("gfx1100", ["--keep-arch=gfx1100"])):
        cost = once([GUARD, "shrink", release, "--kernel-files", *options, "-o", small])
        print(f"{name}: {sizes(small)}; {cost.wall:.1f} s", flush=True)
        shutil.rmtree(small)


def downloads() -> None:
    """The shipped library in each kind of archive, before and after."""
    shutil.copy(shipped_ggml_hip(), "lib.so")
    makers = {
        "in.zip": ["zip", "in.zip", "lib.so"],
        "in.tar.gz": ["tar", "-czf", "in.tar.gz", "lib.so"],
        "in.tar.zst": ["tar", "-I", "zstd -19 -T0", "-cf", "in.tar.zst", "lib.so"],
        "long.tar.zst": ["tar", "-I", "zstd -19 -T0 --long=28", "-cf", "long.tar.zst", "lib.so"],
    }
    for name, make in makers.items():
        once(make)
        once([GUARD, "shrink", name, "-o", "small"])
        print(f"{name}: {megabytes(name):.1f} to {megabytes('small'):.1f} MB", flush=True)


def members() -> None:
    """Memory for 1,000 and for 10,000 bundles that do not compress: in a folder, a tar and a zip."""
    Path("code").write_bytes(os.urandom(40_000))
    once(bundler_command([CodeObject("gfx1100", Path("code"))]))
    for count in (1_000, 10_000):
        folder = Path(str(count))
        folder.mkdir()
        for index in range(count):
            shutil.copy("bundle", folder / f"{index}.hsaco")
        once(["tar", "-cf", f"{count}.tar", folder])
        once(["zip", "-r1", f"{count}.zip", folder])
        for name in (str(count), f"{count}.tar", f"{count}.zip"):
            print(f"{name}: {peak_megabytes([GUARD, 'shrink', name, '--level=3', '--in-place']):.0f} MB")


def pack() -> None:
    """Debian's llama.cpp for three families at level 3, against the commands that `pack` is made of."""
    families = ["gfx1030", "gfx110X-dgpu", "gfx90a"]
    Path("app").mkdir()
    shutil.copy(ROCM_7 / "usr/bin/llama-cli", "app")
    source: Command = ["--from", ROCM_7 / "usr"]
    steps: list[Command] = []
    for family in families:
        steps += [
            ["cp", "-a", "app", family],
            [GUARD, "gather", f"{family}/llama-cli", *source, "--arch", family],
            [GUARD, "shrink", family, "--in-place", "--kernel-files", "--keep-arch", family, "--level=3"],
            ["tar", "-I", "zstd -3 -T0", "-cf", f"{family}.tar.zst", family],
            [GUARD, "verify", f"{family}.tar.zst", "--libs", "--require-arch", family],
            ["sha256sum", f"{family}.tar.zst"],
            ["rm", "-r", family],
        ]
    apart = [once(step) for step in steps]
    wall, cpu = sum(cost.wall for cost in apart), sum(cost.cpu for cost in apart)
    options = [*(f"--for={family}" for family in families), "--level=3", "-o", "dist/{}.tar.zst"]
    cost, peak = cost_and_peak([GUARD, "pack", "app", *source, *options])
    print(f"separate commands: wall {wall:.1f} s, CPU {cpu:.1f} s")
    print(f"pack: {cost.cpu / cost.wall:.2f} cores, {peak:.0f} MB", end=", ")
    print(f"wall ratio {cost.wall / wall:.2f}, CPU ratio {cost.cpu / cpu:.2f}")
    for family in families:
        print(f"{family}: {megabytes(f'dist/{family}.tar.zst'):.1f} MB, by tar {megabytes(f'{family}.tar.zst'):.1f} MB")
