"""Builds for CUDA if CUDAARCHS is set, for ROCm if GPU_TARGETS is, and else for the CPU."""

import os
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


def listed(variable):
    return [word for word in os.environ.get(variable, "").split(";") if word]


def cuda(extension):
    """`80-real` is native code alone; `80` is native code and PTX."""
    command = ["nvcc", "-Xcompiler=-fPIC"]
    for arch in listed("CUDAARCHS"):
        number, _, real = arch.partition("-")
        code = f"sm_{number}" if real else f"[sm_{number},compute_{number}]"
        command.append(f"-gencode=arch=compute_{number},code={code}")
    extension.library_dirs.append(f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/lib64")
    extension.libraries += ["cudart_static", "dl", "rt", "pthread"]
    return command


def rocm(extension):
    root = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
    command = [shutil.which("hipcc") or "clang++-15", "-x", "hip", "-fPIC"]
    if not root.is_dir():
        # Debian's packages.
        root = Path("/usr")
        command += [f"--rocm-device-lib-path={path}" for path in root.glob("lib/*/amdgcn/bitcode")]
    extension.library_dirs.append(str(root / "lib"))
    extension.libraries.append("amdhip64")
    targets = [f"--offload-arch={arch}" for arch in listed("GPU_TARGETS")]
    return [*command, f"--rocm-path={root}", *targets]


class BuildWithKernel(build_ext):
    def build_extension(self, extension):
        toolkit = cuda if listed("CUDAARCHS") else rocm if listed("GPU_TARGETS") else None
        if toolkit:
            kernel = Path(self.build_temp, "kernel.o")
            kernel.parent.mkdir(parents=True, exist_ok=True)
            command = [*toolkit(extension), "-O3", "-c", "csrc/kernel.cu", "-o", str(kernel)]
            print(*command)
            subprocess.run(command, check=True)
            extension.extra_objects.append(str(kernel))
            extension.libraries.append("stdc++")
        else:
            extension.sources.append("csrc/cpu.c")
        super().build_extension(extension)


setup(
    ext_modules=[Extension("nightwheel_matmul._native", ["csrc/module.c"])],
    cmdclass={"build_ext": BuildWithKernel},
)
