"""What users can load of a wheel: its modules and entry points, and which imports which."""

import ast
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name

from orchestrator.model.requirements import readable_requirements
from orchestrator.model.target import SDIST_SUFFIX
from orchestrator.verify import members
from orchestrator.verify.archive import Archive, ZipEntry
from orchestrator.verify.modules import find_modules, has_usual_name, is_compiled, is_package
from orchestrator.verify.rules.imports import imported, lineage, parsed

_NAME = re.compile(r"[\w.]+")
_STRAYS = {"test", "tests", "testing", "doc", "docs", "example", "examples", "benchmarks", "setup"}
#: A condition under which an import may never happen on the target's Python.
_GUARD = re.compile(r"version|py(thon)?_?\d|TYPE_CHECKING|__name__", re.IGNORECASE)
_CATCHES_SYNTAX = re.compile(r"SyntaxError|Exception|^$")


class Contents:
    """The modules of one wheel. `files` has the member of each, by the module's name."""

    def __init__(self, wheel: Path) -> None:
        self.wheel, self.files = wheel, dict[str, str]()
        self.names: list[str] = []
        if wheel.name.endswith(SDIST_SUFFIX):
            return  # a further test has it built by the installer, and only runs its command
        with wheel.open("rb") as file:
            archive = Archive(file)
            self.names = [entry.name for entry in archive.entries]
            found = find_modules(each.name for each in archive.entries if _is_module(archive, each))
            self.files = {name: path for name, path in found.items() if _NAME.fullmatch(name)}

    @cached_property
    def top_level(self) -> list[str]:
        """The outermost packages and modules, looking through namespace packages."""
        outermost = (n for n in self.files if self.files.keys().isdisjoint(lineage(n)[:-1]))
        public = (name for name in outermost if name.partition(".")[0] not in _STRAYS)
        return sorted(name for name in public if not name.endswith(("__main__", "__init__")))

    @cached_property
    def extensions(self) -> list[str]:
        """The extension modules, less those in stray folders such as `tests`."""
        compiled = (name for name, member in self.files.items() if not member.endswith(".py"))
        return sorted(name for name in compiled if name.partition(".")[0] not in _STRAYS)

    @cached_property
    def entry_points(self) -> dict[str, bool]:
        """Each `module:object` that an entry point names, and whether it is a script."""
        found = {}
        for point in self._distribution.entry_points:
            if named := point.pattern.match(point.value):
                target = ":".join(filter(None, named.group("module", "attr")))
                found[target] = point.group in ("console_scripts", "gui_scripts")
        return found

    @property
    def extras(self) -> list[str]:
        """The requirements that only an extra has."""
        return [text for text in self._distribution.requires or () if re.search(r";.*extra", text)]

    @property
    def requires(self) -> set[str]:
        """The projects that it requires, in extras too."""
        requirements = readable_requirements(self._distribution.requires or ())
        return {canonicalize_name(requirement.name) for requirement in requirements}

    @cached_property
    def _distribution(self) -> PathDistribution:
        info = next(name for name in self.names if re.fullmatch(r"[^/]+-info/METADATA", name))
        return PathDistribution(zipfile.Path(self.wheel, info).parent)  # type: ignore[arg-type]

    def reached_from(self, modules: Iterable[str]) -> set[str]:
        """The wheel's modules that these import, at any depth and also inside functions."""
        found, waiting = set(), list(modules)
        with zipfile.ZipFile(self.wheel) as archive:
            for name in waiting:
                if name not in found and name in self.files:
                    found.add(name)
                    waiting += self._imported_by(name, archive)
                waiting += (parent for parent in lineage(name)[:-1] if parent not in found)
        return found

    def importers_of(self, module: str) -> list[str]:
        """The wheel's modules, tests aside, that import this one themselves."""
        word = module.rpartition(".")[2].encode()
        with zipfile.ZipFile(self.wheel) as archive:
            return [
                name
                for name, member in self.files.items()
                if member.endswith(".py") and not {*name.split(".")} & {*_STRAYS, "__main__"}
                if word in archive.read(member) and module in self._imported_by(name, archive)
            ]

    def _imported_by(self, module: str, archive: zipfile.ZipFile) -> Iterator[str]:
        member = self.files[module]
        tree = parsed(archive.read(member)) if member.endswith(".py") else None
        package = module if is_package(member) else module.rpartition(".")[0]
        for node in _imports(tree) if tree else ():
            for target, names in imported(node, package):
                yield from (target, *(f"{target}.{name}" for name in names))


def _is_module(archive: Archive, entry: ZipEntry) -> bool:
    """A file that is named like `libfoo.so`, or exports no `PyInit_`, is a library."""
    if not has_usual_name(entry.name) or not is_compiled(entry.name):
        return has_usual_name(entry.name) and entry.name.endswith(".py")
    if entry.name.endswith(".pyd"):  # the PE reader does not read exports
        return bool(re.search(b"PyInitU?_|PyModExport", b"".join(archive.chunks(entry))))
    is_library = re.search(r"(^|/)lib\w+\.so$", entry.name)
    return not is_library and any(b.is_module for b in members.read_one(archive, entry).binaries)


def _imports(node: ast.AST) -> Iterator[ast.Import | ast.ImportFrom]:
    """The import statements, less those that allow for a module of another Python."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif isinstance(child, ast.If) and _GUARD.search(ast.unparse(child.test)):
            if isinstance(node, ast.FunctionDef):
                return  # it may leave the function
        elif not isinstance(child, ast.expr) and not _forgives(child):
            yield from _imports(child)


def _forgives(node: ast.AST) -> bool:
    handlers = node.handlers if isinstance(node, ast.Try) else []
    return any(_CATCHES_SYNTAX.search(ast.unparse(h.type) if h.type else "") for h in handlers)
