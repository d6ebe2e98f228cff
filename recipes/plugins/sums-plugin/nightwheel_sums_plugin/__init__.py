"""The CUDA backend. Its `total` raises RuntimeError without a device."""

from pathlib import Path

from nightwheel_sumslib import load

total = load(Path(__file__).with_name("libsums.so"))
