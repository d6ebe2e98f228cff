"""Run the user's command on some wheels, each time in a fresh virtual environment."""

import os
import re
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uv import find_uv_bin

from orchestrator.errors import NightwheelError, UsageError
from orchestrator.model.base import format_duration
from orchestrator.model.target import Python
from orchestrator.network import installers
from orchestrator.nightlies.search import Verdict
from orchestrator.system import environment, process
from orchestrator.system.interpreters import find_interpreters
from orchestrator.system.shell import tools_of
from orchestrator.text.logs import log
from orchestrator.text.terminal import printable, without_escapes

#: As in `git bisect run`.
_SKIP = 125
_INSTALL_SECONDS = 3600
_LINES_SHOWN = 30
_PINNED = re.compile(r"^([\w.-]+)==([^\s;]+)", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Command:
    """What `--run` and the flags that go with it ask for. `files` are requirements files."""

    line: str
    requirements: Sequence[str] = ()
    files: Sequence[str] = ()
    timeout: float


@dataclass(frozen=True)
class Tried:
    """How one trial ended. `beside` are the versions of all else that was installed."""

    verdict: Verdict
    reason: str = ""
    output: str = ""
    beside: Mapping[str, str] = field(default_factory=dict)

    def logged(self, **of: str) -> Verdict:
        """Show the verdict as progress, and return it."""
        log.info(self.verdict, **of, **{"reason": self.reason} if self.reason else {})
        return self.verdict


def interpreter(python: Python | None) -> Path:
    """The program of that Python, or of this one."""
    if python and python not in (found := find_interpreters()):
        raise UsageError(f"there is no Python {python} on this machine to run the command with")
    return found[python] if python else Path(sys.executable)


def moved(good: Tried, bad: Tried) -> dict[str, tuple[str | None, str | None]]:
    """The other projects that the two trials had in different versions, or only one had."""
    pairs = ((n, (good.beside.get(n), bad.beside.get(n))) for n in {*good.beside, *bad.beside})
    return dict(sorted((name, pair) for name, pair in pairs if pair[0] != pair[1]))


class Environments:
    """Makes each trial's environment.

    A project keeps the version that it first got, unless a trial's wheels demand another. The
    command gets all of the user's variables but those that are `withheld`.
    """

    def __init__(
        self, command: Command, python: Path, scratch: Path, withheld: Collection[str] = ()
    ) -> None:
        self._command, self._python, self._scratch = command, python, scratch
        self._withheld = withheld
        self._fixed: dict[str, str] = {}

    def try_out(self, wheels: Mapping[str, str], indexes: Sequence[str]) -> Tried:
        """Install the wheels, given as URLs by project, and run the command.

        What they require comes from the first of `indexes` that has it, else from the user's own.
        """
        root, pins = self._scratch / "venv", self._scratch / "pins.txt"
        shutil.rmtree(root, ignore_errors=True)
        secrets = environment.credentials(urls=indexes)
        env = installers.user_variables() | {"UV_PYTHON_DOWNLOADS": "never"}
        if indexes:
            env["UV_INDEX"] = " ".join([*indexes, env.get("UV_INDEX", "")]).strip()
            env["UV_INDEX_STRATEGY"] = "first-index"

        def uv(*arguments: str | Path) -> process.Result:
            command = [find_uv_bin(), "--quiet", "--no-config", *arguments]
            result = process.run(command, timeout=_INSTALL_SECONDS, env=env, secrets=secrets)
            # uv ends with 1 if there is no solution, and with 2 if it could not work at all.
            if not result.ok and (result.code != 1 or arguments[0] == "venv"):
                raise NightwheelError(f"cannot make the trial's environment: {_shown(result)}")
            return result

        uv("venv", "--no-project", "--python", self._python, root)
        own = [f"{project} @ {url}" for project, url in wheels.items()]
        wanted = [*own, *self._command.requirements, *tools_of(self._command.line)]
        (asked := self._scratch / "asked.txt").write_text("\n".join(wanted), encoding="utf-8")
        files = [str(asked), *self._command.files]
        for pre in ([], ["--prerelease=allow"]):
            # uv prefers the versions that its output file already has.
            pins.write_text("".join(f"{n}=={v}\n" for n, v in self._fixed.items()), "utf-8")
            if (result := uv("pip", "compile", "--python", root, *pre, "-o", pins, *files)).ok:
                break
        else:
            return Tried("skip", "it does not install", _shown(result))
        beside = dict(_PINNED.findall(pins.read_text(encoding="utf-8")))
        exact = [f"{name}=={version}" for name, version in beside.items()]
        install = ("pip", "install", "--python", str(root), *pre)
        # uv's cache would keep every nightly, unpacked, for ever.
        uv(*install, "--no-deps", "--no-cache", *own, *(pin for pin in exact if ".dev" in pin))
        if not (result := uv(*install, *(f"--requirement={file}" for file in files), *exact)).ok:
            return Tried("skip", "it does not install", _shown(result))
        self._fixed = beside | self._fixed
        return self._run(root, secrets, beside)

    def _run(self, root: Path, secrets: set[str], beside: Mapping[str, str]) -> Tried:
        programs = root / ("Scripts" if sys.platform == "win32" else "bin")
        kept_back = {"PYTHONHOME", *self._withheld}
        env = {name: value for name, value in os.environ.items() if name not in kept_back} | {
            "VIRTUAL_ENV": str(root),
            "PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', '')}",
            # The environment has no pip, and another one must not change its own Python.
            "PIP_PYTHON": str(root),
        }
        limit = self._command.timeout
        result = process.run(self._command.line, timeout=limit, env=env, secrets=secrets)
        if result.ok:
            return Tried("good", beside=beside)
        reason = f"the command ended with {result.code}"
        if result.ending == "timeout":
            reason = f"the command took more than {format_duration(limit)}"
        return Tried("skip" if result.code == _SKIP else "bad", reason, _shown(result), beside)


def _shown(result: process.Result) -> str:
    return printable(without_escapes("\n".join(result.tail.splitlines()[-_LINES_SHOWN:])))
