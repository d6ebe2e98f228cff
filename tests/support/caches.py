"""Projects whose compilations a cache can serve, and what a store holds of them."""

import zipfile
from io import BytesIO

from orchestrator.store import layout
from tests.support.projects import quick_project

_COMPILE = """
for unit in sorted(Path().glob("core*.cpp")):
    subprocess.run(["c++", "-fPIC", "-c", unit], check=True)
"""
_UNIT = 'extern const char text[] = "{}";\n'


def core_unit(number):
    """A source file whose object is larger than that of a module."""
    return _UNIT.format(" ".join(str(number**power) for power in range(100)))


def core_project(folder, script="", files=None):
    """Three compilations that all Pythons share, and one that includes Python.h."""
    core = {f"core{number}.cpp": core_unit(number) for number in (2, 3, 5)}
    return quick_project(folder, script=_COMPILE + script, files=core | (files or {}))


def archives(store):
    """The names in each archive of the store's compiler cache."""
    found = {entry.key: store.get(entry.key).data for entry in store.list(layout.COMPILER_CACHE)}
    return {key: set(zipfile.ZipFile(BytesIO(data)).namelist()) for key, data in found.items()}
