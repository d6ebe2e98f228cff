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
    def __init__(self, modules: list[str]) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        folder = Path(__file__).parent.joinpath(*name.split(".")[:-1])
        return PathFinder.find_spec(name, [str(folder)])


def activate(modules: list[str]) -> None:
    sys.meta_path.insert(0, Finder(modules))


def main(modules: list[str]) -> None:
    import sysconfig

    folder = Path(sysconfig.get_path("purelib"))
    (folder / f"{NAME}.py").write_bytes(Path(__file__).read_bytes())
    (folder / f"{NAME}.pth").write_text(f"import {NAME}; {NAME}.activate({modules!a})\n")


if __name__ == "__main__":
    main(sys.argv[1:])
