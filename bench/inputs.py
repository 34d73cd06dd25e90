"""The programs and files that the benchmarks work on, as scripts/setup installs them."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from measure import Command, output

REPOSITORY = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
TOOLS = Path(os.environ.get("HIPCC_GUARD_TOOLS", CACHE / "hipcc-guard-tools"))
GUARD = Path(os.environ.get("HIPCC_GUARD_EXECUTABLE", REPOSITORY / "target/release/hipcc-guard")).resolve()
CLANG = "/usr/bin/clang++-22"
BUNDLER = "/usr/lib/llvm-22/bin/clang-offload-bundler"
ROCSPARSE = TOOLS / "real/rocsparse/usr/lib/x86_64-linux-gnu/librocsparse.so.0.1"
ROCBLAS = TOOLS / "debian-13/usr/lib/x86_64-linux-gnu"
ROCM_7 = TOOLS / "rocm7"
ROCM_7_LIBRARIES = ROCM_7 / "usr/lib/x86_64-linux-gnu"
DEBIAN_GGML_HIP = ROCM_7_LIBRARIES / "ggml/backends0/libggml-hip.so"
KERNEL = "#include <hip/hip_runtime.h>\n__global__ void kernel(float *out) { out[threadIdx.x] = sinf(*out); }\n"


@dataclass
class Bundle:
    """Where a bundle is stored in its file."""

    offset: int
    size: int


@dataclass
class CodeObject:
    """One architecture's code from a bundle, as a file of its own."""

    arch: str
    path: Path


def shipped_ggml_hip() -> Path:
    return next(TOOLS.glob("real/cyllama/*.libs/libggml-hip*"))


def in_rocm_7(command: Command) -> Command:
    """Runs a command in the ROCm 7 tree, where it sees the current folder, the repository and the tools."""
    return ["env", f"SHARE={REPOSITORY}:{TOOLS}", REPOSITORY / "scripts/toolchains/in-tree.sh", ROCM_7, *command]


def write_source(name: str, text: str) -> None:
    """Writes a file and dates it back, since ccache does not trust a new one."""
    Path(name).write_text(text)
    os.utime(name, (0, 0))


def bundles(file: Path) -> list[Bundle]:
    report = json.loads(output([GUARD, "verify", "--quick", "--format", "json", file], statuses=(0, 1)))
    return [Bundle(bundle["offset"], bundle["stored_size"]) for bundle in report["files"][0]["bundles"]]


def extract(file: Path) -> list[list[CodeObject]]:
    """The code objects of each bundle of a file. They replace the folder `code`."""
    shutil.rmtree("code", ignore_errors=True)
    by_bundle: dict[str, list[CodeObject]] = {}
    for name in output([GUARD, "extract", file, "-o", "code"]).splitlines():
        *_, index, arch, _extension = name.split(".")
        by_bundle.setdefault(index, []).append(CodeObject(arch, Path(name)))
    return list(by_bundle.values())


def bundler_command(code_objects: list[CodeObject], level: int | None = None) -> Command:
    """Has clang-offload-bundler make the file `bundle`. Without a level it is plain."""
    targets = ["host-x86_64-unknown-linux-gnu", *(f"hipv4-amdgcn-amd-amdhsa--{code.arch}" for code in code_objects)]
    inputs = ["--input=/dev/null", *(f"--input={code.path}" for code in code_objects)]
    compression = [] if level is None else ["--compress", f"--compression-level={level}"]
    options = ["--type=o", "--bundle-align=4096", "--output=bundle", f"--targets={','.join(targets)}"]
    return [BUNDLER, *options, *inputs, *compression]
