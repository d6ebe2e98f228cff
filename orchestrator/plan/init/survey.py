"""What `init` finds in a source: its packages, what they need, and their kind of wheel."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from orchestrator.errors import UsageError, suggestion
from orchestrator.model.graph import reachable
from orchestrator.model.requirements import readable_requirements
from orchestrator.model.settings import Kind
from orchestrator.plan.sources.project import (
    backend_of,
    has_build_files,
    pyproject,
    read_static,
    setup_cfg,
    table_in,
)

_DEEPEST = 3
_ASIDE = {
    *("test", "tests", "testing", "doc", "docs", "example", "examples", "benchmarks", "templates"),
    *("third_party", "third-party", "thirdparty", "3rdparty", "external", "extern", "subprojects"),
    *("build", "dist", "node_modules", "site-packages"),
}


@dataclass(frozen=True, kw_only=True)
class Package:
    """A package in a repository. `name` is its project's, or else its folder's.

    `requires` are the projects that it needs to build or to run, and `extras` those of its extras.
    """

    name: str
    subdirectory: str
    requires: frozenset[str]
    extras: frozenset[str]


def is_package(folder: Path) -> bool:
    """Whether a folder can be built. A workspace's top has a pyproject.toml only for its tools."""
    if (folder / "setup.py").is_file():
        return True
    document = pyproject(folder)
    uv = table_in(document, "tool", "uv")
    only_gathers = "workspace" in uv or uv.get("package") is False
    return "build-system" in document or ("project" in document and not only_gathers)


def packages_in(root: Path) -> dict[str, Package]:
    """The packages at and below a folder, by name, apart from examples and vendored ones."""
    found: dict[str, Package] = {}
    for folder in _folders(root):
        with suppress(UsageError):
            if has_build_files(folder) and is_package(folder):
                package = _package(folder, root)
                found.setdefault(package.name, package)
    return found


def with_needs(packages: Mapping[str, Package], names: Iterable[str]) -> list[Package]:
    """The packages of these names or folders, and the siblings that they require."""
    by_folder = {package.subdirectory: name for name, package in packages.items()}
    named = []
    for text in names:
        name = by_folder.get(text.strip("/"), canonicalize_name(text))
        if name not in packages:
            raise UsageError(f"the source has no package '{text}'{suggestion(name, packages)}")
        named.append(name)
    chosen = reachable(named, lambda name: packages[name].requires & packages.keys())
    return [package for name, package in packages.items() if name in chosen]


def links(packages: Iterable[Package], known: Collection[str]) -> dict[str, dict[str, list[str]]]:
    """Each package's `needs` and `pins` among the `known`, without a need that closes a cycle."""
    needs: dict[str, list[str]] = defaultdict(list)
    found = {}
    for package in packages:
        for name in sorted(package.requires.intersection(known)):
            if package.name not in reachable([name], needs.__getitem__):
                needs[package.name].append(name)
        pins = sorted(package.extras.intersection(known) - package.requires - {package.name})
        keys = {"needs": needs[package.name], "pins": pins}
        found[package.name] = {key: names for key, names in keys.items() if names}
    return found


def _folders(root: Path) -> Iterator[Path]:
    for folder, inside, files in os.walk(root):
        is_last = len(Path(folder).relative_to(root).parts) >= _DEEPEST or "__init__.py" in files
        wanted = (n for n in inside if n.lower() not in _ASIDE and not re.match(r"\.|_?vendor", n))
        inside[:] = [] if is_last and Path(folder) != root else sorted(wanted)
        yield Path(folder)


def _package(folder: Path, root: Path) -> Package:
    document, parser = pyproject(folder), setup_cfg(folder)
    section = "options.extras_require"
    required = [
        table_in(document, "build-system").get("requires"),
        table_in(document, "project").get("dependencies"),
        parser.get("options", "install_requires", fallback="").splitlines(),
    ]
    optional = [
        *table_in(document, "project", "optional-dependencies").values(),
        *(text.splitlines() for text in (parser[section].values() if section in parser else ())),
    ]
    return Package(
        name=canonicalize_name(read_static(folder).name or folder.name),
        subdirectory="" if folder == root else folder.relative_to(root).as_posix(),
        requires=_names(required),
        extras=_names(optional),
    )


def _names(lists: Iterable[object]) -> frozenset[str]:
    texts = (str(text) for each in lists if isinstance(each, list) for text in each)
    return frozenset(canonicalize_name(r.name) for r in readable_requirements(texts))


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
_NOT_CODE = re.compile(r"(^|/)(\.[^/]*|tests?|testing|docs?|examples?|benchmarks?|templates?)/")
_STABLE_ABI = re.compile(
    r"""py[_-]limited[_-]api["']?\s*[=:]\s*["']?cp3|py-api\s*=\s*["']cp3"""
    r"""|features\s*=\s*\[[^\]]*["/]abi3"""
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
    text, backend = _build_text(package), backend_of(package)
    compiles = backend.startswith(_COMPILING_BACKENDS) or _COMPILES.search(text)
    if not compiles and not _has_code(package):
        return "pure"
    if backend == "mesonpy":  # whatever meson.build says, only this key gives the tag
        is_limited = table_in(pyproject(package), "tool", "meson-python").get("limited-api")
        return "abi3" if is_limited and "allow_limited_api=false" not in text else "native"
    return "abi3" if _STABLE_ABI.search(text) else "native"


def extends_torch(package: Path) -> bool:
    """Whether a package is built against torch."""
    requires = table_in(pyproject(package), "build-system").get("requires")
    return "torch" in _names([requires]) or "torch.utils.cpp_extension" in _build_text(package)


def checked_out_package(root: Path) -> tuple[dict[str, str], str] | None:
    """The `[checkout.NAME]` and the folder of the package that a repository's workflows build."""
    files = sorted(root.glob(".github/workflows/*.y*ml"))
    text = "\n".join(file.read_text("utf-8", errors="replace") for file in files)
    folders = re.findall(r"""(?m)^\s*package-dir: *["']?(?:\./)?([\w./-]+)""", text)
    for step in re.split(r"(?m)^\s*- ", text):
        keys = dict(re.findall(r"""(?m)^\s*(repository|path): *["']?(?:\./)?([\w./-]+)""", step))
        for folder in folders if len(keys) == 2 else ():
            if Path(folder).is_relative_to(keys["path"]) and ".." not in folder:
                server = os.environ.get("GITHUB_SERVER_URL", "https://github.com")
                return {"git": f"{server}/{keys['repository']}.git", "into": keys["path"]}, folder
    return None


def _has_code(package: Path) -> bool:
    found = (path.relative_to(package) for path in package.rglob("*") if path.suffix in _SOURCES)
    return any(not _NOT_CODE.search(path.as_posix()) for path in found)


def kind_of_wheels(filenames: Collection[str]) -> Kind | None:
    """The kind of wheel that a project has published; None if it has none.

    What a project has published is better evidence than its build files.
    """
    tags = {tag for name in filenames for tag in parse_wheel_filename(name)[3]}
    if not (compiled := {tag.abi for tag in tags if tag.platform != "any"}):
        return "pure" if tags else None
    # Wheels for free-threaded and for long-gone Pythons stand beside an abi3 wheel.
    ordinary = {abi for abi in compiled if re.fullmatch(r"cp3(9|\d\d)", abi)}
    return "abi3" if "abi3" in compiled and not ordinary else "native"
