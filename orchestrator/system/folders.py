"""Clear a place inside a source for another."""

import os
import shutil
import stat
from pathlib import Path

from orchestrator.system.paths import long_path


def make_room(root: Path, name: str) -> Path:
    """The path `name` below `root`, which then does not exist while its parent does.

    Raises ValueError if a link or a file on the way puts it anywhere else.
    """
    place = root / name
    if not place.parent.resolve().is_relative_to(root.resolve()):
        raise ValueError(f"a link leads '{name}' out of the source")
    if any(parent.is_file() for parent in place.parents):
        raise ValueError(f"a file of the source is in the way of '{name}'")
    if place.is_symlink() or place.is_file():
        place.unlink()
    elif place.exists():
        # Windows removes no read-only file, and git makes some.
        for file in long_path(place).rglob("*") if os.name == "nt" else ():
            file.chmod(stat.S_IRWXU)
        shutil.rmtree(long_path(place))
    place.parent.mkdir(parents=True, exist_ok=True)
    return place
