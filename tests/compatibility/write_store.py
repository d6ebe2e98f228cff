"""Write the store of a new format: `python -m tests.compatibility.write_store`.

Never run it to replace the store of a released format.
"""

import shutil
import socket
import sys
import tarfile
import tempfile
from pathlib import Path

from orchestrator.model.formats import NEWEST
from tests.support.cli import nightwheel_json
from tests.support.nights import COMPILE_ERROR, commit
from tests.support.projects import quick_project, write_files
from tests.support.tools import ROOT

_SITE = """
store = "../store"
[defaults]
build.kind = "pure"
matrix = { python = ["3.11", "3.12"], platform = "manylinux_x86_64", accelerator = ["cpu", "xpu"] }
"""
_APP = 'needs = "core"\nsource.git = "../app"\n'
_FAILING = f'[[override]]\nselect = "*-xpu"\nbuild.before = "echo \\"{COMPILE_ERROR}\\"; exit 1"\n'


def live_three_nights(folder):
    def call(*arguments, code=0):
        return nightwheel_json(*arguments, cwd=folder, code=code, env={"GITLAB_USER_LOGIN": "test"})

    commit(quick_project(folder / "core", "core", native=False))
    commit(quick_project(folder / "app", "app", native=False))
    recipes = {"nightwheel.toml": _SITE, "core.toml": 'source.git = "../core"', "app.toml": _APP}
    write_files(folder / "recipes", recipes)
    call("run", "--date", "2026-03-01")
    call("hold", "app==1.0.1.dev20260301+cpu", "--reason", "used in a paper")
    commit(folder / "core", {"core/second.py": ""})
    call("run", "--date", "2026-03-02")
    commit(folder / "core", {"core/respun.py": ""})
    call("rebuild", "core", "--ref", "main", "--reason", "a respin")
    call("yank", "app-1.0.1.dev20260301+xpu-py3-none-any.whl", "--reason", "a yank")
    write_files(folder / "recipes", {"app.toml": _APP + _FAILING})
    call("run", "--date", "2026-03-03", code=1)
    write_files(folder / "recipes", {"app.toml": _APP})


def without_this_machine(folder):
    names = {folder: "/site", ROOT: "/nightwheel", sys.base_prefix: "/python", Path.home(): "/home"}
    names[f'"{socket.gethostname()}"'] = '"builder"'
    for path in folder.glob("store/**/*"):
        if path.suffix in (".json", ".log", ".html", ".md"):
            text = path.read_text(encoding="utf-8")
            for private, plain in names.items():
                text = text.replace(str(private), plain)
            path.write_text(text, encoding="utf-8")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        live_three_nights(folder)
        shutil.rmtree(folder / "store/state/.work")
        without_this_machine(folder)
        with tarfile.open(Path(__file__).with_name(f"format-{NEWEST}.tar.xz"), "x:xz") as tar:
            for part in ("recipes", "store"):
                tar.add(folder / part, part)


if __name__ == "__main__":
    main()
