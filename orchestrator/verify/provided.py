"""Libraries that a wheel may leave out, because a GPU toolkit or a dependency installs them."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.errors import RefusedError
from orchestrator.model.accelerator import Variant
from orchestrator.verify.archive import ZipError, read_directory

_LIBRARY = re.compile(r".+\.(so(\.\w+)*|dylib|dll|pyd)", re.IGNORECASE)


def _globs(stems: str) -> tuple[str, ...]:
    return tuple(
        glob
        for stem in stems.split()
        for glob in (f"lib{stem}.so*", f"{stem}*.dll", f"lib{stem}.dll")
    )


_TOOLKITS = {
    "cuda": (
        "libcuda.so*",
        "nvcuda.dll",
        *_globs(
            "nvidia-* nvml nvcuvid cudart cublas* cudnn* cufft* cufile* cupti curand cusolver* "
            "cusparse* cutensor* cudss* nccl npp* nvblas nvfatbin nvJitLink nvjpeg nvrtc* "
            "nvshmem* nvToolsExt nvtx* nvvm"
        ),
    ),
    "rocm": _globs(
        "amdhip64 amd_comgr amd_smi hsa-runtime64 hsakmt drm drm_amdgpu hipblas* hipfft* hiprand "
        "hiprtc* hipsolver hipsparse* hiptensor MIOpen rccl rocalution rocblas rocfft* rocm-core "
        "rocm_smi64 rocprofiler* rocrand rocsolver rocsparse roctracer64 roctx64"
    ),
}

_ANY_TOOLKIT = (*_TOOLKITS["cuda"], *_TOOLKITS["rocm"])
#: Projects whose names mislead: they bring other libraries than they suggest, or none.
_BROUGHT_BY: dict[str, tuple[str, ...]] = {
    "torch": (
        *("libtorch[._]*", "torch.dll", "torch_*.dll", "libc10*", "c10*.dll", "libcaffe2*"),
        *("caffe2*.dll", "libshm.*", "libgomp.so.1", "libomp.dylib", "libiomp5*", *_ANY_TOOLKIT),
    ),
    "pyarrow": ("libarrow*", "arrow*.dll", "libparquet*", "parquet*.dll"),
    "intel-openmp": ("libiomp5*",),
    "intel-cmplr-lib-rt": ("libimf*", "libintlc*", "libirng*", "libsvml*", "libmmd*", "svml*"),
    "nvidia-cuda-runtime": _globs("cudart"),
    "cuda-toolkit": _TOOLKITS["cuda"],
    "rocm": _TOOLKITS["rocm"],
    "pyside6": ("*Qt*", "*pyside6*", "*shiboken6*"),
    "pyside6-essentials": ("*Qt*", "*pyside6*", "libicu*"),
    "shiboken6": ("*shiboken6*",),
    "pyqt5-qt5": ("*Qt*",),
    "pyqt6-qt6": ("*Qt*",),
    "pywin32": ("pywintypes*.dll", "pythoncom*.dll"),
    **dict.fromkeys(("protobuf", "lz4", "zstd", "opencv-python", "opencv-python-headless"), ()),
}
#: Parts of a project's name that say nothing about which library it holds.
_FILLER = re.compile(r"nvidia|cuda\d*|cu\d+|rocm\d*|intel|python|py|lib|libs|core|bin|sdk|cpu|gpu")


def libraries_in(wheel: Path) -> frozenset[str]:
    """The file names of the shared libraries that a wheel installs."""
    try:
        with wheel.open("rb") as file:
            names = [posixpath.basename(entry.name) for entry in read_directory(file)[0]]
    except ZipError as problem:
        raise RefusedError(f"{wheel.name} {problem}") from None
    return frozenset(filter(is_library, names))


def is_library(name: str) -> bool:
    """Whether a file's name is that of a shared library."""
    return bool(_LIBRARY.fullmatch(name))


def toolkit_libraries(variant: Variant) -> tuple[str, ...]:
    """Globs of the driver's and the toolkit's libraries; none for a variant without a toolkit."""
    return _TOOLKITS[variant.toolkit] if variant.toolkit else ()


def is_toolkit_library(library: str) -> bool:
    """Whether a library is CUDA's or ROCm's, also under a name that a repair tool gave it."""
    plain = re.sub(r"-[0-9a-f]{8,}(?=\.)", "", library)
    return matches(plain, _ANY_TOOLKIT)


def matches(library: str, globs: Iterable[str]) -> bool:
    """Whether a library's name fits any glob. For Windows libraries case is ignored."""
    if library.lower().endswith((".dll", ".pyd")):
        return any(fnmatchcase(library.lower(), glob.lower()) for glob in globs)
    return any(fnmatchcase(library, glob) for glob in globs)


def known_to_bring(project: str, library: str) -> bool | None:
    """Whether installing a project brings a library; None for a project that is not known here."""
    from_nvidia = project.startswith("nvidia-")
    if from_nvidia and matches(library, ("libcuda.so*", "nvcuda.dll")):
        return True
    globs = _BROUGHT_BY.get(re.sub(r"-cu\d+$", "", project))
    if globs is not None:
        return matches(library, globs)
    return True if from_nvidia and named_after(project, library) else None


def shares_symbols(project: str) -> bool:
    """Whether importing a project is known to load its libraries with RTLD_GLOBAL."""
    return project.startswith(("torch", "tensorflow", "tf-nightly", "scipy-openblas", "mpi4py"))


def named_after(project: str, library: str) -> bool:
    """Whether a library's name suggests that it belongs to a project.

    `libcublasLt.so.12` is named after nvidia-cublas-cu12, and `libtorch_cpu.so` after torch.
    """
    stem = library.removeprefix("lib")
    words = [word.removeprefix("lib") for word in project.split("-") if not _FILLER.fullmatch(word)]
    names = [re.escape(name) for name in (*words, "".join(words)) if len(name) > 2]
    return any(re.match(f"(?i:{name})(?![a-z])", stem) for name in names)
