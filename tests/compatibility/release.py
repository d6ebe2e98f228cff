"""The released Nightwheel, installed from git history, and a life that either version can lead."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from orchestrator.system.files import unpack_tar
from tests.support.cli import nightwheel
from tests.support.nights import Project, commit
from tests.support.projects import write_files
from tests.support.tools import ROOT, missing

COMMIT = "bd7839b"
VARIANTS = ["cpu", "xpu"]


class Installation:
    """One version of Nightwheel, run as a user does."""

    def __init__(self, python, command):
        self.python, self.command = python, command

    def call(self, *arguments, cwd, code=0):
        return nightwheel(*arguments, cwd=cwd, code=code, command=self.command)

    def json(self, *arguments, **options):
        return json.loads(self.call(*arguments, "--json", **options).stdout)

    def describe(self, what):
        """What `describe.py` says about this version."""
        done = _run(self.python, "-I", Path(__file__).with_name("describe.py"), what)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


CURRENT = Installation(sys.executable, None)


def install_release(folder):
    """Into an environment of its own, with its own dependencies. Test workers share `folder`."""
    if not shutil.which("git") or _run("git", "cat-file", "-e", COMMIT, cwd=ROOT).returncode:
        missing(f"the released commit {COMMIT} is not in this checkout; fetch the whole history")
    programs = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    python = programs / ("python.exe" if sys.platform == "win32" else "python")
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "installed").exists():
            _must("git", "archive", "--output", folder / "source.tar", COMMIT, cwd=ROOT)
            unpack_tar(folder / "source.tar", folder / "source")
            _must(find_uv_bin(), "venv", "--clear", "--python", sys.executable, folder / "venv")
            install = [find_uv_bin(), "pip", "install", "--python", python, "--all-extras"]
            install.append("--compile-bytecode")
            _must(*install, "--requirement", "pyproject.toml", ".", cwd=folder / "source")
            (folder / "installed").touch()
    return Installation(python, [str(programs / "nightwheel")])


def _run(*command, cwd=None):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=variables | {"UV_PYTHON_DOWNLOADS": "never"},
        capture_output=True,
        encoding="utf-8",
        timeout=500,
        check=False,
    )


def _must(*command, cwd=None):
    done = _run(*command, cwd=cwd)
    assert done.returncode == 0, done.stderr


class Life:
    """Three nights of a site that uses nothing new. `answers` are the JSON of its commands."""

    def __init__(self, version, folder, webhook):
        self.folder, self.answers, self._version = folder, {}, version
        project = Project(folder)
        site = f'store = "../store"\nalerts.urls = "{webhook}"'
        write_files(project.recipes, {"nightwheel.toml": site})
        core = project.add("core")
        project.add("app", variants=VARIANTS, needs=["core"])
        project.fail("app-xpu")
        self._note("run --date 2026-03-01", code=1)
        self._note("status", code=1)
        self._note("explain control/app-xpu.fail")
        self._note("check app --store store --accelerator xpu", code=1)
        project.mend("app-xpu")
        self._note("hold app==1.0.1.dev20260301+cpu --reason paper")
        self._note("run --date 2026-03-02")
        commit(core, {"core/respun.py": ""})
        self._note("rebuild core --ref main --reason respin")
        project.fail("app-cpu")
        self._note("rebuild app/*-cpu --reason failing", code=1)
        project.mend("app-cpu")
        self._note("yank app-1.0.1.dev20260301+cpu-py3-none-any.whl --reason wrong")
        self._note("run --date 2026-03-03 --force")
        self._note("prune --date 2026-03-03 --max-nights 1 --grace 0")
        self._note("status --date 2026-03-02", code=None)
        self._note("check app --store store")
        for line in ("hold", "fsck", "matrix", "build core --out built"):
            self._note(line)
        self._note("verify built")

    def _note(self, line, code=0):
        self.answers[line] = self._version.json(*line.split(), cwd=self.folder, code=code)

    def copy(self, folder):
        return Path(shutil.copytree(self.folder, folder / "site"))
