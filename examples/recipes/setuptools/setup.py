"""Builds an extension as PyTorch's helper does: it calls hipcc by its path, so no launcher applies.

hipcc-guard run -- pip install .
"""

import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HIPCC = Path(os.environ.get("ROCM_HOME", "/opt/rocm"), "bin", "hipcc")
FLAGS = ["-O1", "-std=c++17", "-fPIC", "-nogpuinc", "-nogpulib", "--offload-arch=gfx90a", "--offload-arch=gfx1100"]


class BuildWithHipcc(build_ext):
    def build_extension(self, extension: Extension) -> None:
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        kernels = str(Path(self.build_temp, "filters.o"))
        self.spawn([str(HIPCC), *FLAGS, "-c", "../../kernels/filters.cpp", "-o", kernels])
        extension.extra_objects = [kernels]
        super().build_extension(extension)


setup(name="filters", version="1", ext_modules=[Extension("filters", [])], cmdclass={"build_ext": BuildWithHipcc})
