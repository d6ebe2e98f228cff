"""Windows's Python under wine, as .ci/install-wine leaves it, and Nightwheel run by that."""

import io
import json
import os
import shutil
import subprocess
import textwrap
import zipapp
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

from orchestrator.runner.builders.cross.emulators import FIXED_ADDRESSES
from tests.support.processes import background
from tests.support.tools import ROOT, TOOLS, missing, need

HOME = TOOLS / "wine"
PYTHON = HOME / "python" / "python.exe"
TARGET = "cp311-win_amd64-cpu"
_HELPERS = ROOT / "tests" / "windows"
#: They download runtimes, add to the user's menus, wait in a crash dialog, or outlive their server.
_DISABLED = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe,winedevice.exe"


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    """A Windows machine. Nothing of this machine's environment reaches it but what `env` adds."""

    def __init__(self, folder):
        self._folder = folder
        self._variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": f"{_DISABLED}=;pdh=n",
            "PYTHONPATH": windows_path(ROOT),
            "NIGHTWHEEL_INTERPRETERS": windows_path(PYTHON),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": windows_path(HOME / "wheels"),
            "UV_OFFLINE": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def command(self, *words, env=None):
        variables = [f"{name}={value}" for name, value in (self._variables | (env or {})).items()]
        return [*FIXED_ADDRESSES, "env", "-i", *variables, *map(str, words)]

    def python(self, *arguments, code=0, cwd=None, env=None):
        """Run Windows's Python, and assert its exit code. Returns what it printed."""
        command = self.command("wine", PYTHON, *arguments, env=env)
        # A log holds what `cmd` printed, in the console's code page.
        text = {"encoding": "utf-8", "errors": "replace"}
        done = subprocess.run(command, cwd=cwd, input="", capture_output=True, timeout=400, **text)
        assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert "Traceback (most recent call last)" not in done.stderr, done.stderr
        return done

    def script(self, text, **options):
        """Run Python code, which asserts what it finds."""
        return self.python("-c", textwrap.dedent(text), **options).stdout

    def nightwheel(self, *arguments, **options):
        return self.python("-m", "orchestrator", *arguments, **options)

    def jobs(self, *arguments, **options):
        """The jobs that a command reports, by recipe."""
        report = json.loads(self.nightwheel(*arguments, "--json", **options).stdout)
        return {job["id"].partition("/")[0]: job for job in report["jobs"]}

    def in_console(self, *arguments, cwd, env=None):
        """Start Nightwheel in a console, on whose keyboard `press(cwd, ...)` types."""
        # Under wine, Python can write to a pipe but not to a file of Linux.
        piped = ["bash", "-o", "pipefail", "-c", ': | "$@" 2>&1 | cat >&2', "bash"]
        command = self.command(*piped, "wine", PYTHON, _HELPERS / "console.py", env=env)
        return background(*arguments, cwd=cwd, command=command)

    def developer_prompt(self):
        """The variables of Visual Studio's prompt, with stand-ins for `cl.exe` and `link.exe`."""
        programs, zig = self._folder / "msvc", HOME / "compiler" / "ziglang"
        programs.mkdir(exist_ok=True)
        shutil.copyfile(_HELPERS / "msvc.py", programs / "__main__.py")
        zipapp.create_archive(programs, script := io.BytesIO(), windows_path(PYTHON))
        launcher = resources.files("pip._vendor.distlib").joinpath("t64.exe").read_bytes()
        for name in ("cl.exe", "link.exe"):
            (programs / name).write_bytes(launcher + script.getvalue())
        headers = (zig / "lib/include", zig / "lib/libc/include/any-windows-any")
        return {
            "WINEPATH": ";".join(map(windows_path, (programs, zig))),
            "INCLUDE": ";".join(map(windows_path, headers)),
            "DISTUTILS_USE_SDK": "1",
            "VSCMD_ARG_TGT_ARCH": "x64",
        }


def press(cwd, keys):
    """Press `ctrl-c` or `ctrl-break` in the console that was started in `cwd`."""
    Path(cwd, keys).touch()


@contextmanager
def running_wine(folder):
    """A wine server for a prefix of its own. All its programs end with it."""
    need("wine")
    if not (HOME / "made-from").exists():
        missing("Windows's Python is not installed; .ci/install-wine installs it")
    shutil.copytree(HOME / "prefix", folder / "prefix", symlinks=True, copy_function=_link_or_copy)
    wine = Wine(folder)
    try:
        # Started by a test's program, wine's services would hold its pipes open for ever.
        with (folder / "boot.log").open("wb") as log:
            for words in (("wineserver", "--persistent"), ("wineboot",)):
                subprocess.run(wine.command(*words), input=b"", stdout=log, stderr=log, check=True)
        yield wine
    finally:
        subprocess.run(wine.command("wineserver", "--kill"), check=False)
        shutil.rmtree(folder / "prefix", ignore_errors=True)


def _link_or_copy(file, to):
    """Wine changes its registry, but not its programs, which are most of a prefix."""
    return Path(to).symlink_to(file) if file.endswith((".dll", ".exe")) else shutil.copy2(file, to)
