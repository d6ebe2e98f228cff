"""CPython's libraries and symbols."""

import re
from collections.abc import Mapping
from functools import cache

_LIBRARY = re.compile(
    r"(?:^python|(?:^|/)libpython)(\d)\.?(\d*)(t?)[dmu]*(?:_d)?\.(?:dll|so|dylib)", re.IGNORECASE
)
_FRAMEWORK = re.compile(r"Python3?(T?)\.framework/Versions/(\d)\.(\d+)")
#: Other implementations keep their interpreter in a library, which is loaded before any module.
_INTERPRETER = re.compile(r"(libpypy[\d.]*-c|(lib)?python-native)\.(dll|so|dylib)", re.IGNORECASE)
_DEBUG_DLL = re.compile(r"python\d+t?_d\.dll", re.IGNORECASE)
#: Families of names, like PyCode in PyCode_New, that have no member in the stable ABI.
_UNSTABLE = re.compile(
    "Py(AST|Arena|AsyncGen|BytesWriter|Cell|ClassMethod|Code|Compile|Config|Context(Token|Var)?"
    "|Coro|CriticalSection2?|FrozenDict|Function|Gen|Hash|InitConfig|InstanceMethod|LongWriter"
    "|Marshal|Method|Monitoring|Mutex|ODict.*|Parser|PickleBuffer|PreConfig|RefTracer|Run|Signal"
    "|StaticMethod|Status|StdPrinter|Symtable|Time|Token|TraceMalloc|UnicodeWriter|Unstable"
    "|WideStringList)"
)


def python_of(library: str) -> str | None:
    """The Python that a library's name belongs to.

    `312`, `314t` or, for the stable ABI, `3`; None for a library that is not Python's.
    """
    if match := _FRAMEWORK.search(library):
        return f"{match[2]}{match[3]}{match[1].lower()}"
    match = _LIBRARY.search(library)
    return "".join(match.groups()).lower() if match else None


def is_interpreter(library: str) -> bool:
    """Whether a library's file name is that of PyPy's or GraalPy's own."""
    return bool(_INTERPRETER.fullmatch(library))


def is_debug_dll(library: str) -> bool:
    """Whether a DLL is that of a debug build of CPython."""
    return bool(_DEBUG_DLL.fullmatch(library))


@cache
def stable_abi() -> Mapping[str, int]:
    """The symbols of the stable ABI, each with the minor version in which it joined."""
    import abi3info  # type: ignore[import-untyped]

    functions = {symbol.name: each.added.minor for symbol, each in abi3info.FUNCTIONS.items()}
    return functions | {symbol.name: each.added.minor for symbol, each in abi3info.DATAS.items()}


def owns(symbol: str) -> bool:
    """Whether a symbol is CPython's.

    Other libraries, such as PySide's, also have names that begin with Py.
    """
    family = symbol.partition("_")[0]
    return symbol.startswith("_Py") or family in _families() or bool(_UNSTABLE.fullmatch(family))


@cache
def _families() -> frozenset[str]:
    return frozenset(symbol.partition("_")[0] for symbol in stable_abi())
