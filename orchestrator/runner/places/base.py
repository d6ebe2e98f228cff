"""Where a job's commands run."""

import os
import re
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from urllib.parse import quote

from uv import find_uv_bin

from orchestrator.model import placeholders
from orchestrator.model.attempt import Tested
from orchestrator.network import installers
from orchestrator.runner.places import variables
from orchestrator.runner.workbench import Workbench
from orchestrator.system import process, shell

UV_VENV = ("venv", "--quiet", "--no-project", "--python")
#: A command line, folder and variables for a process on this machine.
Launch = tuple[list[str] | str, Path, Mapping[str, str]]


class Place(ABC):
    """Where a job's commands run: this machine, a container or an emulator.

    Paths are as the commands see them. `python` is the job's interpreter, outside any venv.
    A place that `shares_files` sees this machine's files, at the same paths.

    All of a project's code is started by `run`: its backend, its commands, repair and tests.
    """

    windows: bool
    shares_files: bool
    uv: str | None = None
    python: PurePath
    source: PurePath
    scratch: PurePath
    tested: Tested = "run"
    #: What uv must be told to install for this place.
    install_options: Sequence[str] = ()

    def __init__(self, bench: Workbench) -> None:
        self.bench = bench

    @property
    def package(self) -> PurePath:
        """The folder of the project to build, inside the source."""
        return self.source / self.bench.assignment.source.subdirectory

    @property
    def separator(self) -> str:
        """What separates the folders in PATH."""
        return ";" if self.windows else ":"

    @property
    def out(self) -> PurePath:
        """The folder in which a build leaves its wheel."""
        return self.scratch / "out"

    def values(self) -> dict[str, str]:
        """The value of each placeholder here."""
        paths = {"source": self.source, "package": self.package, "out": self.out}
        return variables.placeholder_values(self.bench) | {k: str(v) for k, v in paths.items()}

    def text(self, template: str) -> str:
        """A recipe's value, with its placeholders filled in."""
        return placeholders.expand(template, self.values())

    def command(self, template: str, **more: str | PurePath) -> str:
        """A recipe's command, with its placeholders filled in and quoted for the shell here."""
        values = self.values() | {name: str(value) for name, value in more.items()}
        if self.windows:
            return placeholders.expand(template, values, "cmd")
        return process.sh_script(placeholders.expand(template, values, "sh"))

    def handed_on(self, command: str) -> str:
        """A command in the form in which another program can pass all its lines to the shell."""
        return shell.for_cmd(command, Path(self.scratch)) if self.windows else command

    def url_of(self, file: Path) -> str:
        """Make a file readable for commands, and return the URL by which they find it."""
        there = self.bring(file)
        return there.as_uri() if isinstance(there, Path) else f"file://{quote(str(there))}"

    def variables(self) -> dict[str, str]:
        """The environment variables that the job adds to `base`."""
        named = installers.with_uv(variables.named_variables(self.bench, self.values()))
        if self.bench.job.target.variant.toolkit != "cuda" or not named.get("CUDA_HOME"):
            return named
        # Every way to find nvcc must lead to the one that is confirmed, and through ccache.
        path = f"{named['CUDA_HOME']}/bin{self.separator}$PATH"
        return variables.layered({"PYTORCH_NVCC": "nvcc"}, named, {"PATH": path})

    def environment(
        self, defaults: Mapping[str, str] | None = None, *last: Mapping[str, str]
    ) -> dict[str, str]:
        """All the variables of a command. The pool's and the recipe's win over `defaults`."""
        layers = (self.base(), defaults or {}, self.variables(), *last)
        return variables.resolved(variables.layered(*layers))

    def run(
        self,
        command: list[str] | str,
        *,
        cwd: PurePath | None = None,
        env: Mapping[str, str] | None = None,
        capture: bool = False,
        check: bool = True,
        shown: str | None = None,
    ) -> process.Result:
        """Run a command here, as `Workbench.run` does. `cwd` is made if it is missing.

        By default it runs in `scratch`, with `environment()`. Outside a container, the job's
        sandbox confines it.
        """
        env = self.environment() if env is None else env
        line, folder, env = self._launch(command, cwd or self.scratch, env)
        start = self.bench.sandbox.run if self.shares_files else process.run
        return self.bench.run(
            line,
            cwd=folder,
            env=env,
            capture=capture,
            check=check,
            shown=shown or command,
            by=start,
        )

    @abstractmethod
    def base(self) -> dict[str, str]:
        """The variables that the place has by itself."""

    @abstractmethod
    def make_venv(self, root: PurePath, env: Mapping[str, str]) -> None:
        """Make a virtual environment at `root`. It has pip only if this place has no uv."""

    def finish_venv(self, root: PurePath) -> None:  # noqa: B027 - only emulators need it
        """Make a virtual environment ready to run, once its packages are installed."""

    @abstractmethod
    def bring(self, file: Path) -> PurePath:
        """Make a file of this machine readable for commands."""

    @abstractmethod
    def carried(self, name: str) -> tuple[Path, PurePath]:
        """A folder to fill before the build: its path on this machine, and as commands see it."""

    @abstractmethod
    def carry_back(self, name: str) -> None:
        """Get what commands left in a carried folder, also after the time limit. Raises OSError."""

    @abstractmethod
    def _launch(self, command: list[str] | str, cwd: PurePath, env: Mapping[str, str]) -> Launch:
        """What this machine must start to run a command here."""


class ThisMachine(Place):
    """The runner's own machine, as a place to run commands.

    Without a `python`, it has the runner's own.
    """

    windows, shares_files = sys.platform == "win32", True

    def __init__(self, bench: Workbench, python: Path | None = None) -> None:
        super().__init__(bench)
        self.python, self.uv = python or Path(sys.executable), find_uv_bin()
        self.source, self.scratch = bench.workspace.source, bench.workspace.root
        if python and shutil.which(python):
            bench.sandbox.allow([python])

    def base(self) -> dict[str, str]:
        return machine_environment(self.bench)

    def make_venv(self, root: PurePath, env: Mapping[str, str]) -> None:
        self.run([find_uv_bin(), *UV_VENV, str(self.python), str(root)], env=env)

    def bring(self, file: Path) -> Path:
        return file

    def carried(self, name: str) -> tuple[Path, Path]:
        folder = self.bench.workspace.root / name
        return folder, folder

    def carry_back(self, name: str) -> None:
        pass

    def _launch(self, command: list[str] | str, cwd: PurePath, env: Mapping[str, str]) -> Launch:
        Path(cwd).mkdir(exist_ok=True)
        return command, Path(cwd), env


def precompile(bench: Workbench, python: Path, folders: Iterable[Path]) -> None:
    """Write the bytecode of trusted libraries that have none, as when uv has installed them.

    Confined code cannot keep it, and would compile them in every command.
    """
    for folder in folders if bench.sandbox.guards else ():
        last = max(name for name in os.listdir(folder) if name.endswith(".py"))  # noqa: PTH208
        if os.access(folder, os.W_OK) and not any(folder.glob(f"__pycache__/{last[:-2]}*")):
            left_out = f"^{re.escape(str(folder))}/(test|idlelib|lib2to3|tkinter|site-packages)/"
            command = [str(python), "-IS", "-m", "compileall", "-qq", "-x", left_out, str(folder)]
            bench.run(command, cwd=folder, env={}, capture=True, check=False)


def machine_environment(bench: Workbench) -> dict[str, str]:
    """A command's first variables: the allow-list, with temporary files in the attempt's folder."""
    temporary = str(bench.workspace.temporary_folder())
    of_windows = {
        "TMP": temporary,
        "TEMP": temporary,
        # Builds would share MSVC's servers, which end with the build that started them.
        "_MSPDBSRV_ENDPOINT_": bench.workspace.owner,
        "MSBUILDDISABLENODEREUSE": "1",
        "GIT_CONFIG_PARAMETERS": "'core.longpaths=true'",
    }
    return {
        "PATH": os.defpath,
        **bench.user_variables,
        **variables.defaults(bench),
        **(of_windows if ThisMachine.windows else {"TMPDIR": temporary}),
        # A source without git data must not take the version of a repository around work-dir.
        "GIT_CEILING_DIRECTORIES": str(bench.workspace.root),
    }
