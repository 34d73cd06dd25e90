"""What compressed code costs the program that uses it: AMD's own HIP runtime, on an emulated GPU.

As a program, it measures the libraries in the current folder from inside the ROCm 7 tree.
"""

import shutil
import subprocess
from pathlib import Path

from inputs import GUARD, TOOLS, in_rocm_7, shipped_ggml_hip
from measure import Command, compare, counters, once, output, words

GPU = "gfx1100"
LIBRARIES = (Path("plain.so"), Path("compressed.so"), Path("pruned.so"))


def load_all(emulator: Path, library: Path, *options: str) -> Command:
    """Opens a library and starts the runtime, whose temporary files go to the folder `tmp`."""
    variables = [f"FAKE_GPU={GPU}", f"LD_PRELOAD={emulator}/fake-gpu.so", f"TMPDIR={Path('tmp').resolve()}"]
    return ["env", *variables, emulator / "load-all", library.resolve(), *options]


def make_libraries(*options: str) -> None:
    plain, compressed, pruned = LIBRARIES
    Path("tmp").mkdir()
    shutil.copy(shipped_ggml_hip(), plain)
    for dependency in shipped_ggml_hip().parent.glob("libggml-base*"):
        shutil.copy(dependency, ".")
    once([GUARD, "shrink", plain, *options, "-o", compressed])
    once([GUARD, "shrink", plain, *options, "--keep-arch", GPU, "-o", pruned])


def measure(emulator: Path) -> None:
    # The runtime also starts when it could unpack nothing, which would look fast. ROCm 7 unpacks only at first use.
    loads = [once(load_all(emulator, library)) for library in LIBRARIES]
    commands = [load_all(emulator, library, "--start-only") for library in LIBRARIES]
    costs = compare(15, *commands)
    for library, command, cost, load in zip(LIBRARIES, commands, costs, loads, strict=True):
        counted = counters(output(command))
        print(
            f"{library.stem}: CPU {cost.cpu:.2f} s, ratio {cost.cpu / costs[0].cpu:.1f};",
            f"wall {cost.wall:.2f} s, ratio {cost.wall / costs[0].wall:.1f};",
            f"peak memory {counted['VmHWM'] / 1e6:.0f} MB, private {counted['RssAnon'] / 1e6:.0f} MB;",
            f"written to temporary files {counted['wchar'] / 1e6:.0f} MB;",
            f"with every kernel loaded, CPU {load.cpu:.2f} s in one run",
            flush=True,
        )


def startup() -> None:
    """From the start of a process until `hipInit` returns, with the shipped library open, under ROCm 6.3."""
    make_libraries()
    measure(TOOLS / "fake-gpu")


def startup7() -> None:
    """The same at level 3, under ROCm 6.3 and then 7.2."""
    make_libraries("--level=3")
    print("ROCm 6.3", flush=True)
    measure(TOOLS / "fake-gpu")
    # The library asks for ROCm 6's names. It gets the new runtime, and the same empty BLAS libraries as before.
    Path("names").mkdir()
    Path("names/libamdhip64.so.6").symlink_to("/usr/lib/x86_64-linux-gnu/libamdhip64.so.7")
    search_path = f"LD_LIBRARY_PATH={Path('names').resolve()}:{TOOLS}/rocm/lib/stand-ins"
    print("ROCm 7.2", flush=True)
    subprocess.run(words(in_rocm_7(["env", search_path, "python3", "-B", __file__])), check=True)


if __name__ == "__main__":
    measure(Path("/opt/fake-gpu"))
