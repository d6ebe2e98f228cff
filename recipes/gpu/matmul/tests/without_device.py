"""What any machine can check: that the wheel has the backend of the variant that is named."""

import sys

from nightwheel_matmul import backend, matmul

expected = {"cp": "cpu", "cu": "cuda", "ro": "rocm"}[sys.argv[1][:2]]
assert backend() == expected, f"the wheel computes on {backend()}, not on {expected}"
if expected == "cpu":
    assert matmul([[1, 2], [3, 4]], [[5], [6]]) == [[17], [39]]
