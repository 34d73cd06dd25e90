"""What compressed code costs the program that uses it: AMD's own HIP runtime, on an emulated GPU."""

import shutil
from pathlib import Path

from inputs import GUARD, TOOLS, shipped_ggml_hip
from measure import Command, compare, counters, once, output

GPU = "gfx1100"


def load_all(library: Path, *options: str) -> Command:
    """Opens a library and starts the runtime, whose temporary files go to the folder `tmp`."""
    variables = [f"FAKE_GPU={GPU}", f"LD_PRELOAD={TOOLS}/fake-gpu/fake-gpu.so", f"TMPDIR={Path('tmp').resolve()}"]
    return ["env", *variables, TOOLS / "fake-gpu/load-all", library.resolve(), *options]


def startup() -> None:
    """From the start of a process until `hipInit` returns, with the shipped library open."""
    plain, compressed, pruned = Path("plain.so"), Path("compressed.so"), Path("pruned.so")
    libraries = (plain, compressed, pruned)
    Path("tmp").mkdir()
    shutil.copy(shipped_ggml_hip(), plain)
    for dependency in shipped_ggml_hip().parent.glob("libggml-base*"):
        shutil.copy(dependency, ".")
    once([GUARD, "shrink", plain, "-o", compressed])
    once([GUARD, "shrink", plain, "--keep-arch", GPU, "-o", pruned])

    # The runtime also starts when it could unpack nothing, which would look fast.
    for library in libraries:
        once(load_all(library))

    commands = [load_all(library, "--start-only") for library in libraries]
    costs = compare(15, *commands)
    for library, command, cost in zip(libraries, commands, costs, strict=True):
        counted = counters(output(command))
        print(
            f"{library.stem}: CPU {cost.cpu:.2f} s, ratio {cost.cpu / costs[0].cpu:.1f};",
            f"wall {cost.wall:.2f} s, ratio {cost.wall / costs[0].wall:.1f};",
            f"peak memory {counted['VmHWM'] / 1e6:.0f} MB, private {counted['RssAnon'] / 1e6:.0f} MB;",
            f"written to temporary files {counted['wchar'] / 1e6:.0f} MB",
        )
