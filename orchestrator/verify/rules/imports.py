"""The rules on Python code: what importing a package or starting a script needs is in the wheel.

Only what those load is read, by following the imports at the top level of each module.
"""

import ast
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from orchestrator.model.finding import Finding
from orchestrator.verify import limits
from orchestrator.verify.archive import Archive, ZipError
from orchestrator.verify.findings import error, finding
from orchestrator.verify.members import Member
from orchestrator.verify.modules import find_modules, is_package
from orchestrator.verify.rules.installed import SOURCE_FOLDERS
from orchestrator.verify.subject import Subject, install_path

_SCRIPT_GROUPS = ("console_scripts", "gui_scripts")
_LARGEST_SOURCE = 2 << 20
_MOST_PARSED = 200
_DEFINITION = re.compile(rb"\n(?:def |class |@)")
#: Code that can make a module out of nothing, or find one in another folder.
_HOOK = re.compile(
    rb"modules(\[.*\] *=[^=]|\.(setdefault|update))|meta_path|__path__ *(\+?=[^=]|\.|\[.*\] *=)"
)
#: Code that can define names which it does not spell out.
_DYNAMIC = re.compile(rb"__getattr__|\b(globals|locals|vars|exec|setattr)\(|__dict__")


def check(wheel: Subject) -> Iterator[Finding]:
    """Find scripts and imports that name a module of the wheel's own which it does not hold."""
    # A .pth file can put anything on the path.
    if any(name.endswith(".pth") and "/" not in install_path(name) for name in wheel.names):
        return
    with suppress(ZipError), wheel.path.open("rb") as file:
        imports = _Imports(wheel, file)
        scripts = [each[1:] for each in wheel.entry_points if each[0] in _SCRIPT_GROUPS]
        for module in [*imports.main_packages(), *(module for _, module in scripts)]:
            imports.follow(module)
        for script, module in scripts:
            yield from imports.script_findings(script, module)
        yield from imports.findings()


class _Imports:
    """Follows the imports that always run, and notes those that must fail."""

    def __init__(self, wheel: Subject, file: BinaryIO) -> None:
        self._wheel, self._file = wheel, file
        files = {member.name: member for member in wheel.files}
        self._modules = {name: files[path] for name, path in find_modules(files).items()}
        self._packages = {name for name, member in self._modules.items() if is_package(member.name)}
        folders = {install_path(name).rpartition("/")[0] for name in wheel.names}
        self._folders = {each for path in folders for each in lineage(path.replace("/", "."))}
        self._sources: dict[str, bytes] = {}
        self._bound: dict[str, set[str]] = {}
        self._missing: list[tuple[Member, str]] = []

    def main_packages(self) -> list[str]:
        """The outermost packages and modules: those named like the project, or the only one."""
        outermost = [
            name
            for name in self._modules
            if self._modules.keys().isdisjoint(lineage(name)[:-1])
            and (name in self._packages or "." not in name)
        ]
        outermost = [name for name in outermost if "." not in name] or outermost
        named = [name for name in outermost if _alike(name, self._wheel.project)]
        return named or outermost * (len(outermost) == 1)

    def follow(self, module: str) -> None:
        """Read a module, the packages above it, and all that they import from the wheel."""
        waiting = lineage(module)
        for name in waiting:
            if name in self._sources or not (member := self._modules.get(name)):
                continue
            self._sources[name] = source = self._source(member)
            for target, names in _top_level_imports(source, self._package_of(name)):
                waiting += [*lineage(target), *(f"{target}.{each}" for each in names)]
                self._missing += ((member, each) for each in self._absent(name, target, names))

    def _package_of(self, module: str) -> str:
        return module if module in self._packages else module.rpartition(".")[0]

    def _source(self, member: Member) -> bytes:
        if not member.name.endswith(".py") or member.entry.size > _LARGEST_SOURCE:
            return b""
        return Archive(self._file, only=member.entry).read(member.entry)

    def _absent(self, importer: str, target: str, names: list[str]) -> Iterator[str]:
        """What an import asks of the wheel's own packages, and that they do not have."""
        if lacking := self._first_lacking(target):
            if self._is_own(lacking):
                yield lacking
        elif target in self._packages:
            # A package that imports a name from itself mentions it without defining it.
            text = b""
            if importer != target:
                text = self._sources.get(target) or self._source(self._modules[target])
            for name in names:
                if name[:2] == "__" or name.encode() in text:
                    continue
                if self._first_lacking(f"{target}.{name}") and {name, "*"}.isdisjoint(
                    self._names_in(target)
                ):
                    yield f"{target}.{name}"

    def _names_in(self, module: str) -> set[str]:
        """The names that a module binds anywhere. `*` stands for any that cannot be seen."""
        if module in self._bound:
            return self._bound[module]
        names = self._bound[module] = set()
        member = self._modules.get(module)
        source = self._source(member) if member and len(self._bound) < _MOST_PARSED else None
        tree = parsed(source) if source is not None and not _DYNAMIC.search(source) else None
        if not tree or not member or (member.entry.size and not source):
            names.add("*")
        for node in ast.walk(tree) if tree else ():
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                names.add(node.name)
            elif isinstance(node, ast.Import):
                names.update(each.asname or each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                target = _target(node, self._package_of(module))
                if node.names[0].name == "*":
                    names |= self._names_in(target)
                elif target != module or any(
                    each.asname != each.name for each in node.names if each.asname
                ):
                    names.update(each.asname or each.name for each in node.names)
        return names

    def _first_lacking(self, module: str) -> str:
        """The first part of a dotted name that is not installed.

        A module that is no package may have made its submodules itself, as extensions do.
        """
        for name in lineage(module):
            if name.endswith(".__init__") or (name in self._modules and name not in self._packages):
                break
            if name not in self._modules and name not in self._folders:
                return name
        return ""

    def _is_own(self, module: str) -> bool:
        """Whether only this wheel could hold a module. Others may fill a namespace."""
        if module in SOURCE_FOLDERS:
            return not any(module in name.split(".") for name in (*self._folders, *self._modules))
        return not self._packages.isdisjoint(lineage(module)[:-1])

    def _may_appear(self, module: str) -> bool:
        """Whether an import hook, an extension or a dependency could supply a missing module."""
        loaded = [self._modules[name] for name in self._sources]
        has_stub = f"{module.replace('.', '/')}.pyi" in self._wheel.names
        return (
            any(_alike(module.partition(".")[0], each.name) for each in self._wheel.requirements)
            or any(map(_HOOK.search, self._sources.values()))
            or (has_stub and any(member.binaries for member in loaded))
        )

    def script_findings(self, script: str, module: str) -> Iterator[Finding]:
        """The finding for a script whose module is not installed."""
        top = module.partition(".")[0]
        is_elsewhere = (
            top in sys.stdlib_module_names or top.replace("_", "-") in self._wheel.dependencies
        )
        lacking = self._first_lacking(module) or (
            module in self._folders and module not in self._modules
        )
        if lacking and (top in self._modules or not is_elsewhere):
            yield finding(
                "warning" if self._may_appear(module) else "error",
                "entry-points",
                f"{self._wheel.info}/entry_points.txt",
                "has a script whose module is not in the wheel",
                found=f"{script} = {module}"[:200],
                expected="a module that is installed",
                fix="Include the module, or correct the project's scripts.",
            )

    def findings(self) -> Iterator[Finding]:
        """The imports that fail, among those that were followed."""
        for member, module in self._missing[: 2 * limits.FINDINGS]:
            yield finding(
                "warning" if self._may_appear(module) else "error",
                "contents",
                member.name,
                "always imports something of its own project that is not in the wheel",
                found=f"no {module}",
                expected="that module or name",
                fix="Check which packages the backend finds, and that every extension was built.",
            )
        for name, member in ((name, self._modules[name]) for name in self._sources):
            entry = name.rpartition(".")[2]
            images = [each for each in member.binaries if each.format in ("ELF", "Mach-O")]
            exports = {symbol.partition("_")[2] for each in images for symbol in each.exports}
            if images and entry.isascii() and entry not in exports and self._is_imported(name):
                yield error(
                    "abi",
                    member.name,
                    "is imported, but is not an extension module of that name",
                    found="no entry point",
                    expected=f"PyInit_{entry}",
                    fix="Name the module in its source as its file is named, and export that.",
                )

    def _is_imported(self, module: str) -> bool:
        """Whether CPython 3 imports it. A library at the top may be there for ctypes."""
        return "." in module and any(each.startswith(("3", "cp3")) for each in self._wheel.pythons)


def lineage(module: str) -> list[str]:
    """`a`, `a.b` and `a.b.c`, for the last of them."""
    parts = module.split(".")[: limits.FOLDER_DEPTH]
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _alike(one: str, other: str) -> bool:
    """Whether one name holds the other, apart from case and punctuation."""
    one, other = (re.sub(r"[\W_]", "", name).lower() for name in (one, other))
    return one in other or other in one


def parsed(source: bytes) -> ast.Module | None:
    """A source's tree; None if this Python cannot read it."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)
    return None


def _top_level_imports(source: bytes, package: str) -> Iterator[tuple[str, list[str]]]:
    """Each module that a source always imports, with the names that it takes from it.

    Parsing is slow, so it stops at the first definition below the last import.
    """
    last = max(source.rfind(b"\nimport "), source.rfind(b"\nfrom "), 0)
    end = _DEFINITION.search(source, last)
    tree = (end and parsed(source[: end.start()])) or parsed(source)
    for node in tree.body if tree else ():
        yield from imported(node, package)


def imported(node: ast.AST, package: str) -> Iterator[tuple[str, list[str]]]:
    """Each module that a statement in a package imports, with the names that it takes from it."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, []) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield _target(node, package), [each.name for each in node.names if each.name != "*"]


def _target(node: ast.ImportFrom, package: str) -> str:
    """The full name of the module that a `from` names."""
    above = lineage(package)[-node.level :][:1] if node.level else []
    return ".".join(filter(None, [*above, node.module]))
