"""The speed and memory of `verify`, `inspect` and `gather`."""

import os
import shutil
from pathlib import Path

from inputs import CLANG, DEBIAN_GGML_HIP, GUARD, ROCBLAS, ROCSPARSE, bundles, shipped_ggml_hip
from measure import Command, compare, megabytes, once, output, peak_megabytes

VERSION_2_HEADER_SIZE = 24


def against_readobj(name: str, library: Path) -> None:
    """The library's bundles are plain, so `verify` ends with status 1."""
    ours: Command = [GUARD, "verify", "--quick", library]
    guard, readobj = compare(3, ours, ["llvm-readobj-22", "--offloading", library], statuses=[1, 0])
    memory = peak_megabytes(ours, status=1)
    print(f"{name}: {guard.wall * 1e3:.1f} ms, {readobj.wall / guard.wall:.0f} times faster, {memory:.1f} MB")


def quick() -> None:
    """`verify --quick` on two large libraries, against llvm-readobj. It should be at least 10 times faster."""
    against_readobj("rocSPARSE", ROCSPARSE)
    against_readobj("Debian's ggml-hip", DEBIAN_GGML_HIP)


def against_zstd_and_md5(name: str, library: Path) -> None:
    """Shrinks a library, and verifies it beside the programs that unpack and hash the same bytes."""
    small = Path("small.so")
    once([GUARD, "shrink", library, "--level", 3, "--allow-old-runtime", "-o", small])
    data = small.read_bytes()
    frames = [data[one.offset + VERSION_2_HEADER_SIZE : one.offset + one.size] for one in bundles(small)]
    Path("frames.zst").write_bytes(b"".join(frames))
    once(["zstd", "-df", "frames.zst"])
    ours: Command = [GUARD, "verify", small]
    guard, zstd, md5 = compare(3, ours, ["zstd", "-t", "frames.zst"], ["md5sum", "frames"])
    print(
        f"{name}: {guard.cpu / guard.wall:.1f} cores busy, {peak_megabytes(ours):.0f} MB of memory;",
        f"wall {guard.wall:.2f} s, {guard.wall / (zstd.wall + md5.wall):.2f} of zstd -t's and md5sum's;",
        f"CPU {guard.cpu:.2f} s, {guard.cpu / (zstd.cpu + md5.cpu):.2f} of theirs,",
        f"{guard.cpu / zstd.cpu:.2f} of zstd -t's alone",
    )
    if baseline := os.environ.get("HIPCC_GUARD_BASELINE"):
        new, old = compare(3, ours, [baseline, "verify", "--deep", small])
        print(f"{name}: {new.cpu / old.cpu:.2f} of the baseline's CPU time")


def deep() -> None:
    """The default `verify` of two shrunk libraries."""
    against_zstd_and_md5("ggml-hip", shipped_ggml_hip())
    against_zstd_and_md5("rocSPARSE", ROCSPARSE)


def deep_large() -> None:
    """The same for 1.27 GB. It should keep two cores busy, take at most 1.25 of their time, and need under 300 MB."""
    against_zstd_and_md5("Debian's ggml-hip", DEBIAN_GGML_HIP)


def inspect() -> None:
    """The size of ggml-hip's page, and the memory for rocBLAS's largest code object, bare and compressed."""
    page = output([GUARD, "inspect", shipped_ggml_hip(), "--format", "html"])
    print(f"ggml-hip: a page of {len(page.encode()) / 1e6:.1f} MB")
    folder = Path("rocblas/library")
    folder.mkdir(parents=True)
    size = megabytes(shutil.copy(next(ROCBLAS.glob("rocblas/*/library/TensileLibrary_gfx90a.co")), folder))
    ours: Command = [GUARD, "inspect", "rocblas", "--by", "template"]
    bare = peak_megabytes(ours)
    once([GUARD, "shrink", "rocblas", "--kernel-files", "--level", 3, "--in-place"])
    print(f"a code object of {size:.0f} MB: memory {bare:.0f} MB bare, {peak_megabytes(ours):.0f} MB compressed")


def scaling() -> None:
    """Ten times the bundles, in a library and in a zip."""
    counts = (10_000, 100_000)
    once([GUARD, CLANG, "--offload-arch=gfx1100", "--cuda-device-only", "k.hip", "-o", "bundle"])
    bundle = Path("bundle").read_bytes()
    padded = bundle + bytes(-len(bundle) % 16)
    for count in counts:
        Path("fatbin").write_bytes(padded * count)
        Path("lib.s").write_text('.section .hip_fatbin,"a"\n.incbin "fatbin"\n')
        once(["cc", "-shared", "lib.s", "-o", f"{count}.so"])
        once(["zip", "-1", f"{count}.zip", f"{count}.so"])
    for kind in ("so", "zip"):
        commands: list[Command] = [[GUARD, "verify", f"{count}.{kind}"] for count in counts]
        few, many = compare(3, *commands)
        memory = " and ".join(f"{peak_megabytes(command):.1f}" for command in commands)
        print(f".{kind}, 10,000 to 100,000 bundles: time ratio {many.wall / few.wall:.1f}, memory {memory} MB")


def files() -> None:
    """Ten times the files. Each program of a release has a library of its own, and needs one from ROCm."""
    counts = (1_000, 10_000)
    Path("empty.c").write_text("int main(void) { return 0; }\n")
    link: Command = ["cc", "empty.c", "-s", "-Wl,--no-as-needed,-rpath,$ORIGIN"]
    for name in ("own", "rocm"):
        once([*link, "-shared", f"-Wl,-soname,lib{name}NUMBER.so", "-o", f"{name}.so"])
    once([*link, "own.so", "rocm.so", "-o", "program"])
    once([GUARD, CLANG, "--offload-arch=gfx1100", "--cuda-device-only", "k.hip", "-o", "bundle"])
    gathers: list[Command] = []
    for count in counts:
        release, rocm = Path(f"release{count}"), Path(f"rocm{count}")
        programs = [release / f"p{number:06}" for number in range(count)]
        release.mkdir()
        rocm.mkdir()
        (release / "bundle").write_bytes(Path("bundle").read_bytes())
        for program in programs:
            number = program.name.removeprefix("p")
            own, from_rocm = release / f"libown{number}.so", rocm / f"librocm{number}.so"
            for template, copy in (("program", program), ("own.so", own), ("rocm.so", from_rocm)):
                copy.write_bytes(Path(template).read_bytes().replace(b"NUMBER", number.encode()))
            program.chmod(0o755)
        gathers.append([GUARD, "gather", *programs, "--from", rocm])
    first_runs = [once(gather) for gather in gathers]
    second_runs = compare(1, *gathers)
    checks: list[Command] = [[GUARD, "verify", "--libs", f"release{count}"] for count in counts]
    verifies = compare(1, *checks)
    for name, (few, many) in (("gather", first_runs), ("gather again", second_runs), ("verify --libs", verifies)):
        print(f"{name}, 1,000 to 10,000: CPU {few.cpu:.2f} to {many.cpu:.2f} s, ratio {many.cpu / few.cpu:.1f}")
