"""The virtual environments in which a job builds and tests, with its needs and upstreams."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from packaging.utils import canonicalize_name

from orchestrator.network.index_settings import IndexSettings
from orchestrator.runner.acceptance.stamp import pin_requirements, renamed
from orchestrator.runner.fetch import InputWheel
from orchestrator.runner.places.base import Place, ThisMachine
from orchestrator.runner.workbench import Workbench
from orchestrator.system import process

_CONSTRAINTS = ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT")
_DEFAULT_INDEX = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_SITE_PACKAGES = "Lib/site-packages" if ThisMachine.windows else "lib/py*/site-packages"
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


def pinned(
    bench: Workbench, requirements: Iterable[str], inputs: Sequence[InputWheel]
) -> list[str]:
    """`requirements`, with the bounds on needs and upstreams replaced, and the rest pinned too."""
    requirements = renamed(requirements, bench.job.names)
    result, warnings = pin_requirements(requirements, {i.project: i.version for i in inputs})
    bench.warn(*warnings)
    return result


def exact_files(place: Place, inputs: Sequence[InputWheel]) -> list[str]:
    """Requirements that name the very files of needs and upstreams."""
    return [f"{item.project} @ {place.url_of(item.file)}" for item in inputs]


def installer_variables(place: Place, inputs: Sequence[InputWheel]) -> dict[str, str]:
    """The variables that make pip and uv take the files of `inputs`, and a replay's versions.

    They also reach the installers that a project's scripts start, and their isolated builds.
    """
    return _constraints(place, inputs) | _upstream_indexes(place)


def _constraints(place: Place, inputs: Sequence[InputWheel]) -> dict[str, str]:
    replay = place.bench.assignment.replay
    recorded = (replay.dependencies if replay else {}).items()
    lines = [f"{n}=={v}" for n, v in recorded if all(n != item.project for item in inputs)]
    if not (lines := lines + exact_files(place, inputs)):
        return {}
    file = place.bench.workspace.folder("inputs") / "constraints.txt"
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    # Both installers split the value at spaces, which a URL does not have.
    return {name: f"${name} {place.url_of(file)}" for name in _CONSTRAINTS}


def _upstream_indexes(place: Place) -> dict[str, str]:
    """The variables that add the upstreams' indexes, where their own dependencies may be.

    uv asks them last, because the install command takes from them only what others lack.
    """
    upstreams = (*place.bench.job.upstreams, *place.bench.assignment.inherited_upstreams)
    urls = [u.index for u in upstreams if place.shares_files or u.index.startswith("http")]
    if not (indexes := " ".join(dict.fromkeys(urls))):
        return {}
    env, theirs = place.environment(), {url.rstrip("/") for url in urls}
    extra = env.get("UV_EXTRA_INDEX_URL", "").split()
    usual = next(filter(None, map(env.get, _DEFAULT_INDEX)), IndexSettings().main_index)
    first = [
        *(url for url in extra if url.rstrip("/") not in theirs),
        re.sub(r"^[\w.-]+=", "", usual),
    ]
    return {
        "PIP_EXTRA_INDEX_URL": f"$PIP_EXTRA_INDEX_URL {indexes}",
        "UV_EXTRA_INDEX_URL": " ".join([*first, indexes]),
        "UV_INDEX_STRATEGY": "unsafe-first-match",
    }


class Venv:
    """A virtual environment on this machine or in a container.

    `env` activates it. Whatever installs into it gets the exact files of `inputs`.
    """

    def __init__(
        self,
        place: Place,
        name: str,
        inputs: Sequence[InputWheel],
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
        if files and self.place.shares_files:
            # uv's cache would keep every night's wheels, unpacked, for ever.
            self.install(files, "--no-deps", "--no-cache")
            files = [] if self._requires_nothing() and not requirements else files
        self.install([*requirements, *["pip"] * bool(with_pip and self.place.uv), *files])
        if with_pip and (self._inputs or self.place.bench.assignment.replay):
            self._allow_no_isolation()
        self.place.finish_venv(self.root)

    def _requires_nothing(self) -> bool:
        installed = list(Path(self.root).glob(f"{_SITE_PACKAGES}/*.dist-info/METADATA"))
        return bool(installed) and not any(
            b"requires-dist:" in f.read_bytes().lower() for f in installed
        )

    def _allow_no_isolation(self) -> None:
        script = [str(self.python), "-I", "-c", _WRITE, _PIP_HOOK, _UNLESS_ISOLATED]
        self.place.run(script, env=self.env, capture=True)

    def install(self, requirements: Sequence[str], *options: str) -> None:
        """Install requirements with uv, or with pip where the place has no uv."""
        if not requirements:
            return
        command = [str(self.python), "-m", "pip", "install", "--no-compile"]
        if uv := self.place.uv:
            # uv has no variable for --no-index.
            offline = ["--no-index"] * (self.env.get("PIP_NO_INDEX", "").lower() in _TRUE)
            command = [uv, "pip", "install", "--python", str(self.python), *offline]
        command += [*self.place.install_options, *options, "--", *dict.fromkeys(requirements)]
        # Outside the source, uv does not take up the project's own workspace and indexes.
        self.place.run(command, env=self._for_installer())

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
        answer = self.place.run(ask, env=self.env, capture=True)
        folders, programs = json.loads(answer.stdout.splitlines()[-1])
        lines = "".join(f"import site; site.addsitedir({folder!a})\n" for folder in folders)
        (next(Path(self.root).glob(_SITE_PACKAGES)) / "zz-installed.pth").write_text(
            lines, encoding="ascii"
        )
        self.env["PATH"] += f"{self.place.separator}{programs}"

    def versions(self) -> dict[str, str]:
        """The version of each project that is installed in it. That of its Python is noted."""
        with suppress(OSError):
            settings = Path(self.root, "pyvenv.cfg").read_bytes()
            if python := re.search(rb"version_info = ([\w.]+)", settings):
                self.place.bench.notes.toolchain["python"] = python[1].decode()
        found = Path(self.root).glob(f"{_SITE_PACKAGES}/*.dist-info")
        names = (path.stem.partition("-") for path in found)
        return dict(sorted((canonicalize_name(name), version) for name, _, version in names))
