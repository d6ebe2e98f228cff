"""The virtual environments in which a job builds and tests."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from packaging.utils import canonicalize_name

from orchestrator.runner.inputs import Input
from orchestrator.runner.place import Place, ThisMachine
from orchestrator.runner.requirements import exact_files, installer_variables
from orchestrator.runner.workspace import cache_root
from orchestrator.system import process
from orchestrator.system.files import remove_tree, trim_cache

_SITE_PACKAGES = "Lib/site-packages" if ThisMachine.windows else "lib/py*/site-packages"
_BYTECODE_DAYS = 7
_TRUE = ("1", "true", "yes", "on")
#: pip refuses build constraints together with --no-build-isolation, and its isolated builds heed
#: no others. Only pip's own process can know which it is asked for, so a .pth file decides there.
_UNLESS_ISOLATED = (
    "import os, sys; ('--no-build-i' in ' '.join(getattr(sys, 'argv', ())) or "
    "'PIP_NO_BUILD_ISOLATION' in os.environ) and os.environ.pop('PIP_BUILD_CONSTRAINT', None)"
)
_PIP_HOOK = "nightwheel-pip.pth"
_WRITE = (
    "import pathlib, sys, sysconfig; "
    "pathlib.Path(sysconfig.get_path('purelib'), sys.argv[1]).write_text(sys.argv[2])"
)
_WHERE = """
import json, site, sysconfig
print(json.dumps([site.getsitepackages(), sysconfig.get_path("scripts")]))
"""


class Venv:
    """A virtual environment on this machine or in a container.

    `env` activates it. Whatever installs into it gets the exact files of `inputs`.
    """

    def __init__(
        self,
        place: Place,
        name: str,
        inputs: Sequence[Input],
        defaults: Mapping[str, str] | None = None,
    ) -> None:
        self.place, self.root = place, place.scratch / name
        self.programs = self.root / ("Scripts" if place.windows else "bin")
        self.python = self.programs / ("python.exe" if place.windows else "python")
        self._inputs = inputs
        active = {"VIRTUAL_ENV": str(self.root), "PATH": f"{self.programs}{place.separator}$PATH"}
        self.env = place.environment(defaults, installer_variables(place, inputs), active)
        self.installer_env: Mapping[str, str] | None = None

    def create(
        self, requirements: Sequence[str], *, with_pip: bool, files: Sequence[str] = ()
    ) -> None:
        """Make the environment, and install requirements, files and the inputs.

        Without a pip of its own, `pip` in a command would change some other Python.
        """
        files = [*files, *exact_files(self.place, self._inputs)]
        self.place.make_venv(self.root, self.installer_env or self.env)
        if files and isinstance(self.place, ThisMachine):
            # uv's cache would keep every night's wheels, unpacked, for ever.
            self.install(files, "--no-deps", "--no-cache")
            files = [] if self._requires_nothing() and not requirements else files
        self.install([*requirements, *["pip"] * bool(with_pip and self.place.uv), *files])
        if with_pip and self._inputs:
            self._allow_no_isolation()

    def _requires_nothing(self) -> bool:
        installed = list(Path(self.root).glob(f"{_SITE_PACKAGES}/*.dist-info/METADATA"))
        return bool(installed) and not any(
            b"requires-dist:" in f.read_bytes().lower() for f in installed
        )

    def _allow_no_isolation(self) -> None:
        if isinstance(self.place, ThisMachine):
            for folder in Path(self.root).glob(_SITE_PACKAGES):
                (folder / _PIP_HOOK).write_text(_UNLESS_ISOLATED, encoding="ascii")
        else:
            script = [str(self.python), "-I", "-c", _WRITE, _PIP_HOOK, _UNLESS_ISOLATED]
            self.place.run(script, cwd=self.place.scratch, env=self.env, capture=True)

    def install(self, requirements: Sequence[str], *options: str) -> None:
        """Install requirements with uv, or with pip where the place has no uv."""
        if not requirements:
            return
        command = [str(self.python), "-m", "pip", "install", "--no-compile"]
        if uv := self.place.uv:
            # uv has no variable for --no-index.
            offline = ["--no-index"] * (self.env.get("PIP_NO_INDEX", "").lower() in _TRUE)
            command = [uv, "pip", "install", "--python", str(self.python), *offline]
        command += [*options, "--", *dict.fromkeys(requirements)]
        # Outside the source, uv does not take up the project's own workspace and indexes.
        self.place.run(command, cwd=self.place.scratch, env=self._for_installer())

    def _for_installer(self) -> dict[str, str]:
        """The installer's variables, without those that describe this project.

        A dependency that is built from its sdist must not take this project's version.
        """
        ours = self.place.bench.for_the_build
        given = (self.installer_env or self.env).items()
        return {name: value for name, value in given if ours.get(name) != value}

    def run(self, command: list[str] | str, cwd: PurePath) -> process.Result:
        """Run a command with the environment active."""
        return self.place.run(command, cwd=cwd, env=self.env)


class BuildVenv(Venv):
    """A virtual environment on this machine, whose files can be read and written."""

    def see_installed_packages(self) -> None:
        """Let the environment import what its base interpreter has installed.

        Unlike --system-site-packages, this also works for an interpreter in a venv.
        """
        ask = [str(self.place.python), "-I", "-c", _WHERE]
        answer = self.place.run(ask, cwd=self.place.scratch, env=self.env, capture=True)
        folders, programs = json.loads(answer.stdout.splitlines()[-1])
        lines = "".join(f"import site; site.addsitedir({folder!a})\n" for folder in folders)
        (next(Path(self.root).glob(_SITE_PACKAGES)) / "zz-installed.pth").write_text(
            lines, encoding="ascii"
        )
        self.env["PATH"] += f"{self.place.separator}{programs}"

    def versions(self) -> dict[str, str]:
        """The version of each project that is installed in it."""
        found = Path(self.root).glob(f"{_SITE_PACKAGES}/*.dist-info")
        names = (path.stem.partition("-") for path in found)
        return dict(sorted((canonicalize_name(name), version) for name, _, version in names))

    @contextmanager
    def cached_bytecode(self) -> Iterator[None]:
        """Take the byte code of an earlier environment with the same Python and versions.

        If there was none, a build that succeeds leaves its own. Python ignores byte code that does
        not fit its source, so a cache that is stale or cannot be written costs only the compiling.
        """
        bench = self.place.bench
        name = hashlib.sha256(ascii((str(self.place.python), self.versions())).encode()).hexdigest()
        folder = cache_root(bench.pool) / "bytecode" / name[:32]
        is_new = not folder.is_dir()
        if not is_new:
            with suppress(OSError):
                folder.touch()
                _link_bytecode(folder, Path(self.root))
        yield
        if is_new:
            part = folder.with_name(bench.workspace.owner)
            with suppress(OSError):
                _link_bytecode(Path(self.root), part)
                part.rename(folder)
                trim_cache(folder.parent.iterdir(), _BYTECODE_DAYS)
            remove_tree(part)


def _link_bytecode(source: Path, target: Path) -> None:
    """Give `target` hard links to the `__pycache__` folders below `source`.

    Across file systems this fails, and there uv's copies of the sources would not fit either.
    """
    for folder in source.rglob("__pycache__"):
        if not (copy := target / folder.relative_to(source)).exists():
            shutil.copytree(folder, copy, copy_function=os.link)
