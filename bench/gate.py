"""The speed and memory of `verify`."""

from pathlib import Path

from inputs import CLANG, GUARD, ROCSPARSE, bundles, shipped_ggml_hip
from measure import Command, compare, once, peak_megabytes

VERSION_2_HEADER_SIZE = 24


def verify() -> None:
    """A large library, against llvm-readobj. Its bundles are plain, so `verify` ends with status 1."""
    ours: Command = [GUARD, "verify", ROCSPARSE]
    guard, readobj = compare(3, ours, ["llvm-readobj-22", "--offloading", ROCSPARSE], statuses=[1, 0])
    memory = peak_megabytes(ours, status=1)
    print(f"rocSPARSE: {guard.wall * 1e3:.1f} ms, {readobj.wall / guard.wall:.0f} times faster, {memory:.1f} MB")


def deep() -> None:
    """`--deep`, against the programs that unpack and hash the same bytes."""
    small = Path("small.so")
    for name, library in (("ggml-hip", shipped_ggml_hip()), ("rocSPARSE", ROCSPARSE)):
        once([GUARD, "shrink", library, "--level", 3, "--allow-old-runtime", "-o", small])
        data = small.read_bytes()
        frames = [data[one.offset + VERSION_2_HEADER_SIZE : one.offset + one.size] for one in bundles(small)]
        Path("frames.zst").write_bytes(b"".join(frames))
        once(["zstd", "-df", "frames.zst"])
        ours: Command = [GUARD, "verify", "--deep", small]
        guard, zstd, md5 = compare(3, ours, ["zstd", "-t", "frames.zst"], ["md5sum", "frames"])
        print(
            f"{name}: {guard.cpu / guard.wall:.1f} cores busy; CPU {guard.cpu:.2f} s,",
            f"{guard.cpu / zstd.cpu:.2f} of zstd -t's,",
            f"{guard.cpu / (zstd.cpu + md5.cpu):.2f} of zstd -t's and md5sum's",
        )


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
