"""Guess from a project's files what its recipe needs. Verification names a wrong `build.kind`."""

import re
from collections.abc import Collection
from pathlib import Path

from packaging.utils import parse_wheel_filename

from orchestrator.model.settings import Kind
from orchestrator.plan.project import pyproject

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "Cargo.toml", "meson.build")
_COMPILING_BACKENDS = (
    "maturin",
    "mesonpy",
    "scikit_build",
    "py_build_cmake",
    "sipbuild",
    "enscons",
)
_COMPILES = re.compile(
    r"ext[_-]modules|Extension\s*\(|cythonize|cffi_modules|rust_extensions|setuptools-rust|skbuild"
    r"|build\.(targets\.wheel\.)?hooks\.(mypyc|cython|scikit-build)|\[tool\.poetry\.build\]"
)
_SOURCES = {".c", ".cc", ".cpp", ".cu", ".pyx", ".rs"}
_ASIDE = re.compile(r"(^|/)(\.[^/]*|tests?|testing|docs?|examples?|benchmarks?|templates?)/")
_STABLE_ABI = re.compile(
    r"""py[_-]limited[_-]api["']?\s*[=:]\s*["']?cp3|py-api\s*=\s*["']cp3|limited[_-]api\s*[=:]\s*"""
    r"""(true|')|features\s*=\s*\[[^\]]*["/]abi3"""
)
_OUTSIDE = re.compile(
    r"""["']\.\.["'/]|setuptools[_-]scm|hatch-vcs|versioneer|versioningit|dunamai"""
)


def _build_text(package: Path) -> str:
    files = (package / name for name in _BUILD_FILES)
    text = "\n".join(f.read_text("utf-8", errors="replace") for f in files if f.is_file())
    return re.sub(r"(?m)^\s*#.*", "", text)


def needs_its_repository(package: Path) -> bool:
    """Whether a package reads files above its folder, or takes its version from git."""
    return bool(_OUTSIDE.search(_build_text(package)))


def kind_of_source(package: Path) -> Kind:
    """The kind of wheel that a package's build files suggest."""
    text = _build_text(package)
    backend = str(pyproject(package).get("build-system", {}).get("build-backend", ""))
    if not (
        backend.startswith(_COMPILING_BACKENDS) or _COMPILES.search(text) or _has_code(package)
    ):
        return "pure"
    return "abi3" if _STABLE_ABI.search(text) else "native"


def _has_code(package: Path) -> bool:
    found = (path.relative_to(package) for path in package.rglob("*") if path.suffix in _SOURCES)
    return any(not _ASIDE.search(path.as_posix()) for path in found)


def kind_of_wheels(filenames: Collection[str]) -> Kind | None:
    """The kind of wheel that a project has published; None if it has none.

    What a project has published is better evidence than its build files.
    """
    tags = {tag for name in filenames for tag in parse_wheel_filename(name)[3]}
    compiled = {tag.abi for tag in tags if tag.platform != "any"}
    if not tags:
        return None
    if not compiled:
        return "pure"
    # Wheels for free-threaded and for long-gone Pythons stand beside an abi3 wheel.
    ordinary = {abi for abi in compiled if re.fullmatch(r"cp3(9|\d\d)", abi)}
    return "abi3" if "abi3" in compiled and not ordinary else "native"
