"""How a command declares a flag, and the flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from orchestrator.errors import parsed
from orchestrator.model.run_id import RunId

DEFAULT_RECIPES = Path("recipes")


def argument(metavar: str, text: str, default: object = ...) -> Any:
    """A positional argument, which is required unless it has a default."""
    return typer.Argument(default, metavar=metavar, help=text)


def option(
    usage: str,
    text: str,
    default: object = None,
    parse: Callable[[str], object] | None = None,
    **more: Any,
) -> Any:
    """A flag, from its usage such as `-r --requirement FILE`. `parse` may raise ValueError."""
    names = [word for word in usage.split() if word.startswith("-")]
    return typer.Option(
        default,
        *names,
        metavar=next((word for word in usage.split() if word not in names), None),
        help=text,
        show_default=bool(default),
        parser=(lambda value: parsed(names[-1], parse, value)) if parse else None,
        **more,
    )


def switch(usage: str, text: str) -> Any:
    """A flag without a value."""
    return option(usage, text, False)


def repeated(usage: str, text: str, parse: Callable[[str], object] | None = None) -> Any:
    """A flag that may be given several times."""
    return option(usage, f"{text} Repeatable.", (), parse)


def date(text: str, default: object = None) -> Any:
    """`--date`, as a `RunId`. The text says what it means to this command."""
    return option("--date DATE", text, default, RunId.parse)


def duration(name: str, text: str, default: str | None = None) -> Any:
    """A flag whose value, such as `2d`, reaches the command in seconds."""
    return option(f"{name} TIME", text, default, _seconds)


def reason(text: str) -> Any:
    """`--reason`, which must be text that the store can hold."""
    return option("--reason TEXT", text, "", _utf8)


def _seconds(text: str) -> float:
    from orchestrator.model.base import parse_duration  # pydantic is slow to import

    return parse_duration(text)


def _utf8(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("it is not UTF-8 text; check the terminal's encoding") from None
    return text


RECIPES = option("--recipes DIR", "The recipes folder.", "recipes", envvar="NIGHTWHEEL_RECIPES")
STORE = option(
    "--store FOLDER|s3://…",
    "The store. Default: the site file's, else `.nightwheel`.",
    envvar="NIGHTWHEEL_STORE",
)
LOG_FORMAT = option(
    "--log-format", "The form of log lines.", "text", envvar="NIGHTWHEEL_LOG_FORMAT"
)
QUIET = switch("-q --quiet", "Log only warnings and errors.")
JSON = switch("--json", "Print the result as JSON.")
MARKDOWN = switch("--markdown", "Print the result as Markdown.")

SELECTORS = argument("[SEL]...", "Selectors: globs over jobs, like `torch/cp313-*`.", None)
VERSIONS = argument(
    "NAME==VERSION...", "A project or recipe, and its version. A bare `v2.0` is for all recipes."
)
RUN = date("The night to act on, in UTC, or a run's id. Default: the latest night.")
ONLY = repeated("--only SEL", "Only the jobs that this selector matches.")
PROFILE = option("--profile NAME", "Apply this profile of the recipes.")
DRY_RUN = switch("--dry-run", "Show what would be done, and change nothing.")
PLAN_ONLY = switch("--plan-only", "Store the plan, for a later `run` or hosted CI to build.")
HERE = switch("--here", "Build on this machine, whatever the job's pool is.")
SLOTS = option("--slots N", "How many jobs this machine builds at once.", min=1, max=1000)
REASON = reason("The reason, which is recorded.")

INDEXES = repeated(
    "-i --index-url --index URL",
    "Use this index instead of pip's or uv's, which is called `default`. A project comes from "
    "the first index that has it. `{variant}` stands for the accelerator.",
)
PYTHON = option(
    "--python V", "The Python of an index's wheels, like 3.14t. Default: the active one."
)
ACCELERATOR = option("--accelerator A", "Like `cu130` or `rocm7.2`. Default: the index's.")
