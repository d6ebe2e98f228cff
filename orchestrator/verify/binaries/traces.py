"""What NumPy's headers and a compiler's -ffast-math leave in the code that they make."""

import re
from collections.abc import Iterable

from orchestrator.verify.binaries.base import View

_PIECE = 1 << 20
#: `import_array()` and `import_umath()` have these messages in every NumPy.
_C_API = (b"_ARRAY_API is ", b"_UFUNC_API is ")
#: NumPy 2's headers try this module first, and NumPy 1's do not know it.
_NUMPY_2 = b"numpy._core._multiarray_umath"

#: How much of a constructor `flushes_to_zero` looks at.
CONSTRUCTOR_BYTES = 48
#: crtfastmath.o's only function, which sets the bits in MXCSR or FPCR and does nothing else.
_SET_FAST_MATH = {
    "x86_64": re.compile(rb"[^\xc3]{0,12}\x0f\xae.{1,12}\x40\x80\0\0.{0,8}\x0f\xae", re.DOTALL),
    "aarch64": re.compile(rb"(....)?[\0-\x1f]\x20\xa0[\x52\xd2][\0-\x1f]\x44\x1b\xd5", re.DOTALL),
}


def is_for_numpy_1(imports: frozenset[str], constants: Iterable[View]) -> bool:
    """Whether an image loads NumPy's C API as NumPy 1's headers do, which NumPy 2 refuses."""
    if imports.isdisjoint(("PyCapsule_GetPointer", "PyPyCapsule_GetPointer")):
        return False
    found = False
    for view in constants:
        for at in range(0, view.size, _PIECE):
            piece = view.peek(at, _PIECE + len(_NUMPY_2))
            if _NUMPY_2 in piece:
                return False
            found = found or any(message in piece for message in _C_API)
    return found


def flushes_to_zero(arch: str, constructors: Iterable[bytes]) -> bool:
    """Whether any constructor, given by its first bytes, turns on flush-to-zero."""
    return arch in _SET_FAST_MATH and any(map(_SET_FAST_MATH[arch].match, constructors))
