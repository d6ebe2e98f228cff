"""Make this environment import some modules only from itself: `prefer_wheel.py MODULE...`.

pytest, or a `cd`, may put the source first on sys.path, and tests would then pass or fail without
touching the wheel. The job's own Python runs this, so it keeps to Python 3.9 and the standard
library.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

NAME = "_nightwheel_prefer_wheel"


class Finder:
    """An import hook that looks for some modules only in the folder of this file."""

    def __init__(self, modules: list[str]) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Where one of those modules is; None for any other module."""
        if name not in self.modules:
            return None
        folder = Path(__file__).parent.joinpath(*name.split(".")[:-1])
        return PathFinder.find_spec(name, [str(folder)])


def activate(modules: list[str]) -> None:
    """Put the hook before all other ways to import."""
    sys.meta_path.insert(0, Finder(modules))


def main(modules: list[str]) -> None:
    """Install this file into the environment, to be activated whenever Python starts."""
    import sysconfig

    folder = Path(sysconfig.get_path("purelib"))
    (folder / f"{NAME}.py").write_bytes(Path(__file__).read_bytes())
    (folder / f"{NAME}.pth").write_text(f"import {NAME}; {NAME}.activate({modules!a})\n")


if __name__ == "__main__":
    main(sys.argv[1:])
