"""Keep a build backend's warnings out of this process."""

import json
from collections.abc import Sequence
from pathlib import Path


def take_warnings(hook_command: Sequence[str]) -> list[str]:
    """Take the warnings out of the answer of a PEP 517 hook, and return them.

    Call it after running the hook. pyproject_hooks would raise them again here, unmasked, and a
    filter for them is not per thread.
    """
    file = Path(hook_command[-1], "output.json")
    try:
        answer = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return []
    found = answer.pop("warnings", ())
    file.write_text(json.dumps(answer), encoding="ascii")
    return list(dict.fromkeys(warning["message"] for warning in found))
