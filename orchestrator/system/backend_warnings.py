"""Keep a build backend's warnings out of this process."""

import json
from collections.abc import Sequence
from pathlib import Path


def take_warnings(hook_command: Sequence[str]) -> list[str]:
    """Call after running a PEP 517 hook: returns its warnings, and removes them from its answer.

    pyproject_hooks would raise them again here, unmasked, and a filter for them is not per thread.
    """
    file = Path(hook_command[-1], "output.json")
    try:
        answer = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return []
    found = answer.pop("warnings", ())
    file.write_text(json.dumps(answer), encoding="ascii")
    return list(dict.fromkeys(warning["message"] for warning in found))
