"""Run the kernel on more numbers than one block holds."""

from nightwheel_scale import scale

assert scale(list(range(1000)), 2) == list(range(0, 2000, 2))
