"""What any machine can check: the wheel was compiled with the named release, and brings it."""

import sys

import nightwheel_scale
import pybind11

assert nightwheel_scale.built_with == sys.argv[1], nightwheel_scale.built_with
assert pybind11.__version__.startswith(f"{sys.argv[1]}."), pybind11.__version__
