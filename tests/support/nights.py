"""A site to run nights in: recipes, sources and a store in one folder.

Plain variants (`cpu`, `xpu`, `npu`) make several targets out of the one Python that is sure to
be installed, and pure `quick_project`s build in a moment.
"""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from orchestrator.model.target import Platform
from orchestrator.store.location import open_store
from tests.support.cli import COMMAND, nightwheel, wait_until
from tests.support.installers import install
from tests.support.processes import background
from tests.support.projects import quick_project, write_files
from tests.support.trivial import use_trivial_builder

PYTHON = f"3.{sys.version_info.minor}"
HERE = f"cp3{sys.version_info.minor}-{Platform.host()}"

labelled_variants = pytest.mark.skipif(sys.platform == "darwin", reason="macOS has only `cpu`")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")

# A build notes itself in the control folder, and obeys the files that the test leaves there.
_SCRIPT = """
control = Path(os.environ.get("CONTROL") or ".")
me = NAME + "-" + os.environ.get("VARIANT", "")
with open(control / "builds", "a") as builds:
    builds.write(me + "\\n")
(control / (me + ".pid")).write_text(str(os.getpid()))
while (control / (me + ".hold")).exists():
    time.sleep(0.05)
for failure in (control / (me + ".fail"), control / (me + ".fail-once"), Path("broken")):
    if failure.exists():
        said = failure.read_text()
        if failure.suffix == ".fail-once":
            failure.unlink()
        sys.exit(said)
facts = {"mark": os.environ.get("MARK"), "cores": os.environ.get("MAX_JOBS")}
files[NAME + "/facts.py"] = ("FACTS = %r" % facts).encode()
"""
COMPILE_ERROR = "native.c:3:1: error: expected ';' before 'return'"
NETWORK_ERROR = "fatal: unable to access 'https://example.org/x.git/': Could not resolve host: x"


def job(recipe, variant="cpu"):
    return f"{recipe}/{HERE}-{variant}"


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    quiet = ["-c", "commit.gpgsign=false", "-c", "protocol.file.allow=always"]
    command = ["git", *identity, *quiet, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files=None, message="Change"):
    """Write the files (None removes one), commit all, and return the commit."""
    if not Path(folder, ".git").exists():
        git(folder, "init", "--quiet", "--initial-branch=main")
    for name, content in (files or {}).items():
        Path(folder, name).unlink() if content is None else write_files(folder, {name: content})
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", message)
    return git(folder, "rev-parse", "HEAD")


class Project:
    """Its commands are forks that use the trivial builder, until `for_real` is called."""

    def __init__(self, folder, store=None):
        self.how = {"prepare": use_trivial_builder}
        self.folder = Path(folder)
        self.recipes, self.control = self.folder / "recipes", self.folder / "control"
        self.recipes.mkdir(parents=True)
        self.control.mkdir()
        self.store = store or open_store(str(self.folder / "store"))
        self.site("")

    def for_real(self):
        """From now on, start the command as a program, and build as users do."""
        self.how = {"command": COMMAND}
        return self

    def site(self, text):
        """`text` may begin with keys of the top level."""
        head = f"store = {json.dumps(self.store.location)}\n"
        write_files(self.recipes, {"nightwheel.toml": head + textwrap.dedent(text)})

    def add(self, name, *, variants=(), needs=(), version="1.0", more="", **project):
        """A git project and its recipe. Returns the project's folder."""
        source = self.folder / "sources" / name
        project.setdefault("dependencies", list(needs))
        quick_project(source, name, version, script=_SCRIPT, **{"native": False, **project})
        commit(source, message="Begin")
        self.recipe(name, variants=variants, needs=needs, more=more)
        return source

    def recipe(self, name, *, variants=(), needs=(), more=""):
        """`more` continues the table `[build.env]`, and may open others."""
        text = f"""\
            needs = {json.dumps(list(needs))}
            source.git = "../sources/{name}"
            matrix.python = "{PYTHON}"
            matrix.accelerator = {json.dumps(list(variants))}
            [build]
            kind = "pure"
            [build.env]
            CONTROL = {json.dumps(str(self.control))}
            VARIANT = "{{variant}}"
        """
        write_files(self.recipes, {f"{name}.toml": textwrap.dedent(text) + textwrap.dedent(more)})

    def call(self, *arguments, **options):
        return nightwheel(*arguments, cwd=self.folder, **self.how | options)

    def jobs(self, *arguments, **options):
        """The jobs that a command reports, by id."""
        report = json.loads(self.call(*arguments, "--json", **options).stdout)
        return {entry["id"]: entry for entry in report["jobs"]}

    def states(self, *arguments, **options):
        return {name: entry["state"] for name, entry in self.jobs(*arguments, **options).items()}

    def started(self, *arguments):
        return background(*arguments, cwd=self.folder, **self.how)

    def hold(self, build):
        """Make builds such as `core-cpu` wait until `release`."""
        (self.control / f"{build}.pid").unlink(missing_ok=True)
        (self.control / f"{build}.hold").touch()

    def release(self, build):
        (self.control / f"{build}.hold").unlink()

    def pid_of(self, build):
        """Waits until that build has begun."""
        file = self.control / f"{build}.pid"
        return int(wait_until(lambda: file.exists() and file.read_text(), f"{build} to begin"))

    def fail(self, build, message=COMPILE_ERROR, once=False):
        (self.control / f"{build}.fail{'-once' * once}").write_text(message, encoding="utf-8")

    def mend(self, build):
        (self.control / f"{build}.fail").unlink()

    def builds(self):
        """Every build that began, in order."""
        file = self.control / "builds"
        return file.read_text().split() if file.exists() else []

    def install(self, *requirements, installer="uv", variant="cpu", channel="nightly", **options):
        url = f"{self.store.url}whl/{channel}/{variant}/"
        return install(installer, self.folder / "installed", url, *requirements, **options)
