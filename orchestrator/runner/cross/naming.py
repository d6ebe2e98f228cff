"""Give a wheel's tag and modules the target's names, where the backend used this machine's.

No code changes, so verification still rejects a module that was compiled for this machine.
"""

import re
from collections.abc import Callable
from pathlib import Path

from orchestrator.runner.cross.systems import System
from orchestrator.runner.repack import repack
from orchestrator.runner.workbench import StopError
from orchestrator.verify.zipformat import ZipError

_UNPROMISING = r"(?<=-)linux_\w+"
_WHEEL = re.compile(r"[^/]+\.dist-info/WHEEL")


def renamed(wheel: Path, out: Path, system: System) -> Path:
    """A copy of a wheel in `out`, with the target's platform tag and module suffixes."""
    path = out / re.sub(rf"{_UNPROMISING}(?=\.whl$)", system.platform_tag, wheel.name)

    def retagged(member: str, read: Callable[[], bytes]) -> bytes | None:
        if not _WHEEL.fullmatch(member):
            return None
        return re.sub(_UNPROMISING, system.platform_tag, read().decode()).encode()

    try:
        repack(wheel, path, retagged, lambda member: _member(member, system))
    except (ZipError, ValueError) as problem:
        raise StopError(f"{wheel.name} is not a wheel: {problem}", "unknown", "rejected") from None
    return path


def _member(name: str, system: System) -> str:
    abi = system.python.tag.removeprefix("cp")
    name = re.sub(rf"\.cpython-{abi}-\w+-linux-\w+\.(so|pyd)$", system.module_suffix, name)
    return re.sub(r"\.abi3\.(so|pyd)$", ".pyd", name) if system.windows else name
