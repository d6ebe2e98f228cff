"""Matrix products, on the device that this wheel was built for."""

from array import array

from nightwheel_matmul import _native
from nightwheel_matmul._native import backend

__all__ = ["backend", "matmul"]


def matmul(a, b):
    """The product of two matrices, each a list of rows. Raises RuntimeError without a device."""
    rows, inner, columns = len(a), len(b), len(b[0])
    product = array("d", _native.matmul(_packed(a), _packed(b), rows, inner, columns))
    return [list(product[row * columns : (row + 1) * columns]) for row in range(rows)]


def _packed(matrix):
    return array("d", [number for row in matrix for number in row]).tobytes()
