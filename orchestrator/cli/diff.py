"""`nightwheel diff`."""

import re
from pathlib import Path

import typer
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.cli import diff_view, options
from orchestrator.cli.options import argument, option, switch
from orchestrator.cli.output import print_result, require_one_format
from orchestrator.errors import UsageError, parsed
from orchestrator.model.credentials import without_credentials
from orchestrator.system.interpreters import activated_python
from orchestrator.verify.comparison import compare_wheels

_LISTED = re.compile(r"(?!.*\.whl$)([A-Za-z0-9][\w.-]*)(?:\s*==\s*(\S+))?")


def command(
    old: str = argument("A", "The old wheel: a file, or `NAME==VERSION`."),
    new: str = argument("B", "The new wheel. `NAME` alone is the newest version."),
    indexes: list[str] = options.INDEXES,
    python: str | None = options.PYTHON,
    platform: str | None = option("--platform P", "The wheels' platform. Default: this one."),
    accelerator: str | None = options.ACCELERATOR,
    whole: bool = switch("--all", "Print long lists in full."),
    markdown: bool = options.MARKDOWN,
    as_json: bool = options.JSON,
) -> None:
    """Ignores what changes in every nightly. Exits 1 if anything else changed."""
    require_one_format(as_json, markdown)
    sides = _side(old), _side(new)
    if isinstance(sides[0], Path) and isinstance(sides[1], Path) and not indexes:
        comparison = compare_wheels(sides[0], sides[1])
    else:
        from orchestrator.nightlies.indexes import opened

        with opened(indexes, python or activated_python(), accelerator, platform) as listed:
            files = (s if isinstance(s, Path) else listed.download(listed.wheel(*s)) for s in sides)
            comparison = listed.compare(*files)
    blocks = diff_view.blocks(comparison, whole=whole)
    print_result(as_json, comparison.to_json(), diff_view.rendered(blocks, markdown=markdown))
    raise typer.Exit(comparison.differs)


def _side(text: str) -> Path | tuple[str, Version | None]:
    if Path(text).is_file():
        return Path(text)
    if not (match := _LISTED.fullmatch(text)):
        raise UsageError(f"'{without_credentials(text)}' is neither a file nor NAME==VERSION")
    return canonicalize_name(match[1]), parsed(text, Version, match[2]) if match[2] else None
