"""Is there a device to test on?"""

import re

from orchestrator.runner.place import Place

#: A driver's own tool, and what it prints for a device.
_PROBES = {
    "cuda": (["nvidia-smi", "-L"], r"^GPU \d"),
    "rocm": (["rocminfo"], r"Name:\s+gfx"),
    "xpu": (["xpu-smi", "discovery"], r"Device Name"),
}


def present(place: Place) -> bool:
    job, env = place.bench.job, place.environment()
    if not job.is_for_device:
        return False
    if own := job.settings.test.device_check:
        return place.run(place.command(own), cwd=place.scratch, env=env, check=False).ok
    variant = job.target.variant
    for name, (command, sign) in _PROBES.items():
        if not job.accelerated or name == (variant.toolkit or variant.name):
            answer = place.run(command, cwd=place.scratch, env=env, capture=True, check=False)
            if answer.ok and re.search(sign, answer.stdout, re.MULTILINE):
                return True
    return False
