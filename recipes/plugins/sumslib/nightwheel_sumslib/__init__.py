"""The CPU backend, and the loader that plugins share with it."""

from ctypes import CDLL, byref, c_char_p, c_double
from pathlib import Path


def load(library):
    """A library's `total`, as a Python function."""
    native = CDLL(str(library)).total
    native.restype = c_char_p

    def total(numbers):
        result = c_double()
        if error := native((c_double * len(numbers))(*numbers), len(numbers), byref(result)):
            raise RuntimeError(error.decode())
        return result.value

    return total


total = load(Path(__file__).with_name("libsums.so"))
