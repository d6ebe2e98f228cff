"""A container as the place where commands run."""

import json
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath, PurePosixPath

from orchestrator.model.identifiers import python_in_image
from orchestrator.network import installers
from orchestrator.runner import variables
from orchestrator.runner.container_engine import SETTINGS, ContainerEngine
from orchestrator.runner.place import UV_VENV, Place
from orchestrator.runner.workbench import Workbench
from orchestrator.system import environment, process
from orchestrator.system.files import link_or_copy

#: In the source, so that cibuildwheel copies it in. A mount would not reach a remote daemon.
_CARRIED = ".nightwheel"
_COPY_SECONDS = 900
_IN_FOLDER = 'mkdir -p "$0" && cd "$0" && exec "$@"'
#: By 32-bit processor, what `uname -m` says of it. A 64-bit kernel says so only under `linux32`.
_32_BIT = {"i686": ("i686",), "armv7l": ("armv7l", "armv8l")}
_PRINT_VARIABLES = "import json, os; print(); print(json.dumps(dict(os.environ)))"
#: A shell sets these for itself, and Python the last.
_OF_ONE_PROCESS = ("_", "PWD", "OLDPWD", "SHLVL", "LC_CTYPE")


class Container(Place):
    """The container of a Linux build, as a place to run commands.

    cibuildwheel makes it and leaves it stopped; `resume` takes it up for the tests.
    """

    windows = False

    def __init__(self, bench: Workbench, container_engine: ContainerEngine) -> None:
        super().__init__(bench)
        self.python = PurePosixPath(python_in_image(bench.job.target))
        self.source, self.scratch = PurePosixPath("/project"), PurePosixPath("/tmp/nightwheel")
        self.container_engine = container_engine
        self._id = ""
        self._names: dict[Path, str] = {}
        self._image_variables: dict[str, str] = {}
        self._entrypoint_variables: dict[str, str] = {}
        self._personality: list[str] = []
        self._id_file = bench.workspace.root / "container-id"
        self._carried = bench.workspace.source / _CARRIED
        shutil.rmtree(self._carried, ignore_errors=True)
        self._carried.mkdir()
        (self._carried / ".gitignore").write_bytes(b"*\n")

    def create_arguments(self) -> list[str]:
        """What to add to the `create` command, so that the container is found again."""
        labels = self.container_engine.labels(self.bench.workspace.owner)
        own = [f"--cidfile={self._id_file}", "--stop-timeout=0"]
        return [*self.bench.pool.container_args, *labels, *own]

    def create(self, image: str, arguments: Sequence[str]) -> None:
        """Make a container that holds the source, for tests without a build."""
        self.variables()
        self._ask("create", "--interactive", *arguments, image, "/bin/sh")
        container = self._id_file.read_text().strip()
        self._ask("cp", f"{self.bench.workspace.source}/.", f"{container}:{self.source}")

    def resume(self, image: str) -> None:
        """Start the stopped container, and note its image and what its build saw of it."""
        self._id = self._id_file.read_text().strip()
        self._ask("start", self._id)
        found = json.loads(self._ask("inspect", self._id))[0]
        self._image_variables = dict(line.partition("=")[::2] for line in found["Config"]["Env"])
        self.bench.notes.image = f"{image} (sha256:{found['Image'].removeprefix('sha256:')})"
        if found["Config"].get("Entrypoint"):
            whole = [found["Path"], *found["Args"]]
            self._entrypoint_variables = self._set_by(whole[: -len(found["Config"]["Cmd"])])
        names = _32_BIT.get(self.bench.job.target.platform.arch)
        if names and self._ask("exec", self._id, "uname", "-m").strip() not in names:
            self._personality = ["linux32"]

    def carried(self, name: str) -> tuple[Path, PurePath]:
        """A path whose content goes into the container when that is made: here, and there."""
        return self._carried / name, self.source / _CARRIED / name

    def copy_out(self, there: PurePath, here: Path) -> None:
        """Copy a folder out, also after the time limit. Raises OSError if that fails."""
        container = self._id_file.read_text().strip()
        command = self.container_engine.command("cp", f"{container}:{there}", str(here))
        env = self.container_engine.environment()
        done = process.run(command, timeout=_COPY_SECONDS, env=env, capture=True)
        if not done.ok:
            raise OSError(done.tail)

    def remove(self) -> None:
        """Remove the container, if one was made."""
        self.container_engine.remove(self.bench.workspace.owner, known=self._id)

    def base(self) -> dict[str, str]:
        return self._image_variables | self._entrypoint_variables

    def variables(self) -> dict[str, str]:
        user = installers.user_variables()
        bundles = environment.matching(environment.CERTIFICATES, user)
        named = super().variables()
        return variables.layered(
            installers.without_local_paths(user),
            {name: str(self.bring(Path(v))) for name, v in bundles.items() if Path(v).is_file()},
            variables.defaults(self.bench.cores),
            {n: v for n, v in named.items() if n not in environment.matching(SETTINGS, named)},
        )

    def make_venv(self, root: PurePath, env: Mapping[str, str]) -> None:
        """Make a virtual environment.

        Each call of the container engine is slow, so this one also looks for uv.
        """
        python, folder = shlex.quote(str(self.python)), shlex.quote(str(root))
        with_uv, without = f"uv {' '.join(UV_VENV)} {python} {folder}", f"{python} -m venv {folder}"
        script = f"if command -v uv; then {with_uv} >&2; else {without} >&2; fi"
        self.uv = self.run(script, cwd=self.scratch, env=env, capture=True).stdout.strip() or None

    def bring(self, file: Path) -> PurePath:
        name = self._free_name(file)
        inside = self.source / _CARRIED / name
        if not (self._carried / name).exists():
            link_or_copy(file, self._carried / name)
            if self._id:
                self._ask("cp", str(self._carried / name), f"{self._id}:{inside}")
        return inside

    def run(
        self,
        command: list[str] | str,
        *,
        cwd: PurePath,
        env: Mapping[str, str],
        capture: bool = False,
        check: bool = True,
    ) -> process.Result:
        changed = {name: v for name, v in env.items() if self._image_variables.get(name) != v}
        # Every user of the machine can read a command line, so a secret goes by its name.
        secret = {name: v for name, v in changed.items() if self.bench.journal.mask(v) != v}
        options = [f"--env={n}" if n in secret else f"--env={n}={v}" for n, v in changed.items()]
        words = ["sh", "-c", command] if isinstance(command, str) else command
        in_folder = [*self._personality, "sh", "-c", _IN_FOLDER, str(cwd)]
        return self.bench.run(
            self.container_engine.command("exec", *options, self._id, *in_folder, *words),
            cwd=self.bench.workspace.root,
            env=self.container_engine.environment() | secret,
            capture=capture,
            check=check,
            shown=command,
        )

    def _set_by(self, entrypoint: Sequence[str]) -> dict[str, str]:
        """The variables as the image's entrypoint leaves them, which `exec` skips.

        Commands do not go through it: it may print a banner, or put its own Python first on PATH.
        """
        printed = self._ask("exec", self._id, *entrypoint, str(self.python), "-c", _PRINT_VARIABLES)
        found = json.loads(next(n for n in reversed(printed.splitlines()) if n.startswith('{"')))
        return {name: value for name, value in found.items() if name not in _OF_ONE_PROCESS}

    def _free_name(self, file: Path) -> str:
        """The name under which a file goes into the container.

        A wheel must keep its name, and two certificate bundles may share one.
        """
        return self._names.setdefault(
            file, file.name if file.suffix in (".whl", ".py") else f"{len(self._names)}-{file.name}"
        )

    def _ask(self, *arguments: str) -> str:
        command, root = self.container_engine.command(*arguments), self.bench.workspace.root
        return self.bench.run(
            command, cwd=root, env=self.container_engine.environment(), capture=True
        ).stdout
