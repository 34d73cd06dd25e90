"""What the guard adds to a compile."""

import itertools
import os
from pathlib import Path

from inputs import CLANG, GUARD, KERNEL, TOOLS, bundler_command, extract, write_source
from measure import Command, compare, megabytes, once, output, own_peak_megabytes

GGML = TOOLS / "real/ggml/vendor/llama.cpp/ggml"
GGML_FLAGS = [f"-I{GGML}/include", f"-I{GGML}/src", "-DGGML_USE_HIP", "-D__HIP_PLATFORM_AMD__", "-std=gnu++17"]
GGML_UNITS = ["scale", "norm", "rope", "softmax", "getrows", "unary", "convert", "cpy", "pad", "ssm-conv"]
LEVELS = [3, 9, 16, 17, 18, 19]
TWENTY_ARCHS = (
    "gfx900,gfx906,gfx908,gfx90a,gfx942,gfx950,gfx1010,gfx1012,gfx1030,gfx1031,"
    "gfx1032,gfx1100,gfx1101,gfx1102,gfx1103,gfx1150,gfx1151,gfx1152,gfx1200,gfx1201"
).split(",")


def forwarding() -> None:
    """A call with nothing to do, against ccache with nothing to do."""
    os.environ["CCACHE_DISABLE"] = "1"
    args: Command = ["/bin/true", "-O2", "-Iinclude", "-MD", "-MF", "a.d", "-c", "a.cpp", "-o", "a.o"]
    recording: Command = [GUARD, "--guard-record=record", *args]
    bare, guard, ccache, recorded = compare(2000, args, [GUARD, *args], ["ccache", *args], recording)
    del os.environ["CCACHE_DISABLE"]
    ours, theirs = guard.wall - bare.wall, ccache.wall - bare.wall
    print(f"added to a call: guard {ours * 1e3:.2f} ms, ccache {theirs * 1e3:.2f} ms, ratio {ours / theirs:.2f}")
    print(f"with a record: {(recorded.wall - bare.wall) / ours:.2f} times the guard's time without one")


def kernel() -> None:
    """The smallest real compile, against bare clang."""
    args: Command = [CLANG, "-O3", "--offload-arch=gfx1100", "--cuda-device-only", "k.hip", "-o", "k.hsaco", "-MD"]
    bare, guard, no_pass = compare(30, args, [GUARD, *args], [GUARD, "--guard-deps=off", *args])
    print(
        f"bare {bare.wall:.2f} s; guard: wall ratio {guard.wall / bare.wall:.3f}, CPU ratio {guard.cpu / bare.cpu:.3f}"
    )
    print(f"without the -M pass: CPU ratio {no_pass.cpu / bare.cpu:.3f}")
    print(f"the guard's own memory: {own_peak_megabytes([GUARD, *args]):.1f} MB")


def cache() -> None:
    """A ccache hit through the guard, against a bare hit."""
    # The device libraries at hand lack some of the twenty, so this kernel calls none.
    write_source("k.hip", KERNEL.replace("out[threadIdx.x] = sinf(*out)", "*out += 1"))
    ccaches = [Path("/usr/bin/ccache"), TOOLS / "recent/bin/ccache"]
    for ccache, driver in itertools.product(ccaches, ("no-", "")):
        name = f"{output([ccache, '--version']).splitlines()[0]}, {'old' if driver else 'new'} driver"
        for archs in (TWENTY_ARCHS[:1], TWENTY_ARCHS):
            flags = [f"--{driver}offload-new-driver", *(f"--offload-arch={arch}" for arch in archs)]
            args: Command = [ccache, CLANG, "-O3", *flags, "-nogpulib", "-c", "k.hip"]
            bare, guard, bare_with_depfile, guard_with_depfile = compare(
                100, args, [GUARD, *args], [*args, "-MD"], [GUARD, *args, "-MD"]
            )
            ratios = (
                f"{guard.wall / bare.wall:.2f}, with a depfile {guard_with_depfile.wall / bare_with_depfile.wall:.2f}"
            )
            print(f"{name}, {len(archs)} archs: a bare hit {bare.wall * 1e3:.1f} ms, ratio {ratios}")


def afterwards() -> None:
    """The CPU time of `run` in a folder of 100,000 files, against `find` reading their dates."""
    for folder in range(1000):
        Path(f"tree/{folder}").mkdir(parents=True)
        for file in range(100):
            Path(f"tree/{folder}/{file}.h").write_text("// text\n")
    write_all: Command = ["find", "tree", "-type", "f", "-exec", "touch", "{}", "+"]
    find, idle, writing, busy = compare(
        5, ["find", ".", "-newer", "k.hip"], [GUARD, "run", "true"], write_all, [GUARD, "run", *write_all]
    )
    print(f"with no file written: {idle.cpu:.2f} s, {idle.cpu / find.cpu:.2f} times find's")
    added = busy.cpu - writing.cpu
    print(f"with every file written: {added:.2f} s, {added / find.cpu:.2f} times find's")


def levels() -> None:
    """What each zstd level saves on real units, and its share of their compile time."""
    for build in (["-O3", "-DNDEBUG"], ["-O0", "-g"]):
        clang: Command = [CLANG, *build, *GGML_FLAGS, "--offload-arch=gfx1030,gfx1100", "-c", "-x", "hip"]
        compiling = 0.0
        sizes = dict.fromkeys(LEVELS, 0.0)
        times = dict.fromkeys(LEVELS, 0.0)
        for unit in GGML_UNITS:
            compiling += once([*clang, GGML / f"src/ggml-cuda/{unit}.cu", "-o", "unit.o"]).cpu
            [code_objects] = extract(Path("unit.o"))
            plain = once(bundler_command(code_objects)).cpu
            for level in LEVELS:
                times[level] += once(bundler_command(code_objects, level)).cpu - plain
                sizes[level] += megabytes("bundle")
        units = f"{' '.join(build)}: {len(GGML_UNITS)} units"
        print(f"{units} compile in {compiling:.0f} s, and take {sizes[3]:.2f} MB at level 3")
        for level in LEVELS:
            share = times[level] / (compiling + times[level])
            print(f"  level {level}: {1 - sizes[level] / sizes[3]:.1%} smaller, {share:.1%} of the CPU time")
