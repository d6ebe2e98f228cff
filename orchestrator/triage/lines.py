"""One line of a log, without what CI systems and build front ends put before a tool's message."""

import re
import textwrap
from collections.abc import Iterable

from orchestrator.text import terminal
from orchestrator.text.words import shortened

WIDTH = 400
#: Stands for a line that was joined to the one above, so that line numbers stay right.
JOINED = "\x1f"

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_STAMP = rf"(?:(?:\d{{4}}[-/]\d\d[-/]\d\d[T ])?{_CLOCK}(?:Z|[ ]?[+-]\d\d:?\d\d|[ ]UTC)?)"
_CI_PREFIX = re.compile(
    rf"""(?:
        [^\t]{{1,200}}\t[^\t]{{1,200}}\t\ufeff?(?=\d{{4}}-)   # gh run view --log: job and step
      | [\ufeff ]*{_STAMP}(?:\ [0-9a-f]{{2}}[OE](?:[ +]|$)|\ |$) # GitHub, Azure, GitLab, Jenkins
      | \ *[A-Z][a-z]{{2}}\ [ \d]\d\ {_CLOCK}(?:\ \S+\ \S+\[\d+\]:)?(?:\ |$)   # ts and journalctl
      | \[{_STAMP}\][ ]?                                      # Jenkins pipelines
      | \ *\#\d+\ (?:\d+\.\d+(?:\ |$))?                       # BuildKit
      | \d+\.\d{{1,3}}\ (?![a-zA-Z]?i?B\b)                    # BuildKit's summary of a failed step
      | (?:remote|Step\ \#\d+(?:\ -\ "[^"]*")?):(?:\ |$)         # git push, Cloud Build
      | [a-z][\w.+-]{{2,80}}>(?:\ |$)                         # Nix
      | \[[\w.-]+(?:[ /:][\w.-]+)*\ *\]\ +\|(?:\ |$)           # act
      | [a-z][\w.-]{{0,60}}[-_]\d{{1,3}}\ +\|(?:\ |$)      # docker compose
    )*""",
    re.VERBOSE,
)
_WRAPPING = re.compile(
    r"""(?:
        \s+
      | [\u00d7\u2502] | [\u251c\u2570]\u2500[\u25b6>]   # the frames that pip and uv draw
      | \#\#\[error\](?!Process\ completed|Bash\ exited|Cmd\.exe|PowerShell) | ::error::
      | [|`]->\  | x\ (?=Failed\ to|No\ solution)         # the same where uv keeps to ASCII
      | (?:!|::)(?:\ |$)                                 # wrappers that mark standard error
      | \[(?:pipenv\.[\w.]+|INFO|info|DEBUG|build|cmake)\]:?\   # loggers that pass output on
      | (?:DEBUG|INFO):\ | DEBUG\ (?!\ )                                    # uv --verbose
      | \d+>                                             # MSBuild
      | cargo:warning= | warning:\ [\w-]+@[\w.+-]+:\     # a build script's compiler
    )*""",
    re.VERBOSE,
)
# A Python exception is recognised even behind a prefix that no pattern above knows.
_BEFORE_EXCEPTION = re.compile(
    r"""(?! (?:E|>)\ {3} | \d+\ +\| | [#'"] | // | FAILED | \S*(?:Error|Exception):
          | .{0,40}?\b(?i:warn|warning|note|hint|ignor\w+|retry\w*)\b )
    (?:(?: \[[^\]]{1,40}\]:? | \([^)]{1,40}\):? | [A-Z]{1,8} | \S{0,24}[^\sA-Za-z,.] )\ +){1,3}
    (?= (?:\w+\.)*[A-Z]\w*(?:Error|Exception):\  )""",
    re.VERBOSE,
)
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def message(line: str) -> str:
    """A line as the tool itself printed it, without what others put before it."""
    text = _after(_WRAPPING, without_ci_prefix(line)).rstrip()
    return _after(_BEFORE_EXCEPTION, text) if "Error: " in text or "Exception: " in text else text


def without_ci_prefix(line: str) -> str:
    """A line without the time, job or step that a CI system wrote before it."""
    return _after(_CI_PREFIX, line)


def with_plain_quotes(text: str) -> str:
    """The text with ASCII quotation marks. gcc's quotation marks depend on the locale."""
    return text if text.isascii() else text.translate(_QUOTES)


def printable(text: str, width: int = WIDTH) -> str:
    """The text made safe for a terminal, and no longer than `width`."""
    return terminal.printable(shortened(text, width, "…"))


def starting_near(word: str, text: str) -> str:
    """Cut from the start of a long `text` until its first WIDTH characters show `word`."""
    start = text.lower().find(word) - WIDTH // 2 if len(text) > WIDTH else 0
    return "…" + text[start:] if start > WIDTH // 4 else text


def shown(line: str) -> str:
    """A line as a terminal would show it: the last state of a progress bar, still indented."""
    return printable(without_ci_prefix(line.rstrip().rpartition("\r")[2][: 2 * WIDTH]))


def excerpt(lines: Iterable[str]) -> str:
    """Lines of a log as one text to show, without their common indentation."""
    return textwrap.dedent("\n".join(shown(line) for line in lines if line != JOINED)).strip("\n")


def _after(prefix: re.Pattern[str], line: str) -> str:
    found = prefix.match(line)
    return line[found.end() :] if found else line
