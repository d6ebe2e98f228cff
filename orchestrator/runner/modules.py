"""What a wheel offers to import."""

import re
import zipfile
from pathlib import Path

_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))"
)
_STRAYS = {"test", "tests", "testing", "doc", "docs", "example", "examples", "benchmarks", "setup"}


def top_level_modules(wheel: Path) -> list[str]:
    """The outermost packages and modules, looking through namespace packages."""
    with zipfile.ZipFile(wheel) as archive:
        found = (_MODULE.fullmatch(name) for name in archive.namelist())
        paths = [match[1] for match in found if match and not _is_library(match[0])]
    modules = {path.removesuffix("/__init__").replace("/", ".") for path in paths}
    outermost = {name for name in modules if not _lies_in(name, modules)}
    public = {name for name in outermost if name.partition(".")[0] not in _STRAYS}
    return sorted(name for name in public if not name.endswith(("__main__", "__init__")))


def _is_library(member: str) -> bool:
    return bool(re.fullmatch(r"lib\w+\.so", member.rpartition("/")[2]))


def _lies_in(module: str, packages: set[str]) -> bool:
    parent = module.rpartition(".")[0]
    return bool(parent) and (parent in packages or _lies_in(parent, packages))
