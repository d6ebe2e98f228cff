"""The `nightwheel` command: finds the sub-command, imports only that, and owns the exit code."""

import atexit
import gc
import importlib
import inspect
import io
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from orchestrator import __version__
from orchestrator.errors import NightwheelError

#: Each command's first line of help, by task. The command is the function `command` in the module
#: of the same name, and that function's docstring is the rest of its help.
GROUPS = {
    "To set a site up": {
        "init": "Write a first recipe for a project.",
        "matrix": "List the jobs that the recipes describe; build nothing.",
        "build": "Try recipes: build wheels into a folder; publish nothing.",
        "doctor": "Check that this machine, the pools and the store can build.",
        "schema": "Print the JSON schema of a recipe or of the site file.",
    },
    "To build every night": {
        "run": "Build tonight's nightlies from the recipes, and publish them.",
        "worker": "Build the jobs that a pool sends to this machine.",
        "prune": "Delete the wheels and runs that have grown too old.",
    },
    "To mend a red night": {
        "status": "Show which jobs of a night passed, and why others failed.",
        "logs": "Print a job's log, wherever it was built.",
        "explain": "Find the cause of a failure in a build log.",
        "rebuild": "Build chosen jobs of a night again, and publish them.",
        "bisect": "Find the nightly or the commit that broke something.",
        "cancel": "Stop a run's unfinished jobs; its listed wheels stay.",
    },
    "To release": {
        "release": "Build an exact version from its tag, into the channel `test`.",
        "promote": "List a release's files from `test` in the channel `release`.",
        "reproduce": "Check that a listed file builds again to the same bytes.",
    },
    "To keep the index": {
        "publish": "Add wheels that were built elsewhere to the index.",
        "yank": "Mark bad files so that installers skip them; delete nothing.",
        "discard": "Erase one mistaken run, with its wheels, records and logs.",
        "hold": "Keep chosen versions from being pruned.",
        "fsck": "Check the store for damaged or missing files and pages.",
        "serve": "Serve the index and the dashboard over HTTP.",
    },
    "To use anybody's wheels": {
        "check": "Ask an index whether requirements install from wheels.",
        "verify": "Inspect wheel files for faults, without installing them.",
        "diff": "Show what changed between two wheels.",
    },
}
COMMANDS = {name: text for group in GROUPS.values() for name, text in group.items()}


class _LazyGroup(TyperGroup):
    """The list of commands. Only the one that is run is imported."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return TyperCommand(cmd_name, help=COMMANDS[cmd_name]) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in group.items()])

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        self.commands = {name: self.get_command(ctx, name) for name in COMMANDS}
        name, command, rest = super().resolve_command(ctx, args)
        with _uncollected():
            return name, load(name) if name and command else None, rest


@contextmanager
def _uncollected() -> Iterator[None]:
    """Pause garbage collection during imports, whose objects all live to the end."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        # Later imports and large documents make many objects, and little garbage.
        gc.set_threshold(20_000)
        gc.enable()


def load(name: str) -> Any:
    """Import a sub-command and return it, ready to run."""
    single = typer.Typer(add_completion=False, rich_markup_mode=None)
    command = importlib.import_module(f"orchestrator.cli.{name}").command
    single.command(name, help=f"{COMMANDS[name]}\n\n{inspect.getdoc(command) or ''}")(command)
    return typer.main.get_command(single)


app = typer.Typer(
    cls=_LazyGroup,
    name="nightwheel",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"nightwheel {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Build, verify and publish nightly wheels for every Python, platform and accelerator."""


def main() -> None:
    """Run the command line, and turn each kind of failure into its exit code."""
    atexit.register(gc.freeze)  # the last collection would free what the system frees anyway
    # Into a file or a pipe Windows would write its code page, in which JSON and logs lose letters.
    recoded = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if recoded else None, errors="backslashreplace")
    # systemd and hosted CI stop a run with SIGTERM; it must clean up as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "win32":
        # Ctrl-Break is all that Windows can send to one process group.
        signal.signal(signal.SIGBREAK, signal.default_int_handler)
    # So must a closed terminal, unless `nohup` asked for the run to go on.
    elif signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        app(prog_name="nightwheel")
    except KeyboardInterrupt:
        sys.exit(130)
    except (NightwheelError, OSError) as error:
        from orchestrator.model.credentials import without_credentials

        # A URL that was typed for a file has lost a slash.
        said = re.sub(r"\b(https?):[/\\](?!/)", r"\1://", str(error))
        typer.echo(f"error: {without_credentials(said)}", err=True)
        sys.exit(getattr(error, "exit_code", NightwheelError.exit_code))
    except Exception:
        # Python's own exit code for a crash is 1, which here would mean "the answer is no".
        sys.excepthook(*sys.exc_info())
        sys.exit(NightwheelError.exit_code)
