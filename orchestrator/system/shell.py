"""Makes a shell command of several lines run every line, and stop at the first that fails.

Left alone, `sh` reports only the last line's result, and `cmd` runs only the first line.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

_STRICT = "set -e  # a failing line fails the command\n"
_SH_CHECK = 'line_status=$?; [ "$line_status" = 0 ] || exit "$line_status"\n'
#: `set -e` passes over a failure before `&&`, and after `!`.
_UNCHECKED = re.compile(r"&&|^\s*!\s")

_CMD_CHECK = 'if not "%ERRORLEVEL%"=="0" exit %ERRORLEVEL%'
#: A block is expanded before it runs, so there the code cannot be read.
_CMD_CHECK_IN_BLOCK = "if errorlevel 1 exit 1\nif not errorlevel 0 exit 1"
_CMD_COMMENT = re.compile(r"\s*@?(rem(\s|$)|::|$)", re.IGNORECASE)
_CMD_LITERAL = re.compile(r'\^.|"[^"]*"?')
#: In a batch file any other percent sign, as in `a%20b`, would be taken for an argument.
_CMD_PERCENT = re.compile(r"(%%|%[A-Za-z_][\w()]*(?::[^%\n]*)?%)|%")
#: A batch file is read in the console's code page, and cibuildwheel fills in no file's braces.
_CMD_CARRIED = re.compile(r"[^\x00-\x7f]+|\{\w+\}")


def has_lines(command: str) -> bool:
    """Whether a command has more than one line."""
    return "\n" in command.strip()


def for_sh(command: str, parses: Callable[[str], bool]) -> str:
    """The command as a script that stops at a failing line.

    `parses` says whether `sh` finds no syntax error in a text.
    """
    if not has_lines(command) or command.startswith(_STRICT):
        return command
    script, unchecked = _STRICT, False
    for line in command.removesuffix("\n").split("\n"):
        script += f"{line}\n"
        unchecked = unchecked or bool(_UNCHECKED.search(line))
        # A stray `fi` is no error in a here-document or after a backslash, where no line has ended.
        if unchecked and parses(script) and not parses(f"{script}fi"):
            script, unchecked = script + _SH_CHECK, False
    return script


def for_cmd(command: str, scratch: Path) -> str:
    """One line for `cmd` that runs the command from batch files, which it writes below `scratch`.

    Each line has its own file, because a line that names a batch file would never come back.
    """
    if not has_lines(command):
        return command.strip()
    folder = Path(tempfile.mkdtemp(prefix="lines-", dir=scratch))
    carried: dict[str, str] = {}

    def carry(text: re.Match[str]) -> str:
        return f"%{carried.setdefault(text[0], f'NIGHTWHEEL_TEXT_{len(carried)}')}%"

    calls = ["@echo off"]
    for number, line in enumerate(_cmd_lines(command), 1):
        text = _CMD_CARRIED.sub(carry, _CMD_PERCENT.sub(lambda found: found[1] or "%%", line))
        _write_batch(folder / f"{number}.cmd", [text, _CMD_CHECK])
        calls += [f'call "%~dp0{number}.cmd"', _CMD_CHECK]
    _write_batch(folder / "all.cmd", calls)
    settings = "".join(f'set "{name}={text}" & ' for text, name in carried.items())
    return f'{settings}"{folder / "all.cmd"}"'


def _write_batch(file: Path, lines: list[str]) -> None:
    file.write_text("\n".join([*lines, ""]), encoding="ascii", newline="\r\n")


def _cmd_lines(command: str) -> Iterator[str]:
    """The logical lines of a `cmd` command.

    A line that ends in `^` or opens a block is joined with those that follow.
    """
    held: list[str] = []
    depth = 0
    for line in re.split(r"\r?\n", command):
        if _CMD_COMMENT.match(line):
            continue
        bare = _CMD_LITERAL.sub("_", line).strip()
        held.append(line)
        if depth or bare.endswith("("):
            depth = max(0, depth + bare.count("(") - bare.count(")"))
        if not depth and not bare.endswith("^"):
            yield "\n".join(held)
            held.clear()
        elif depth and not bare.endswith(("(", "^")):
            held.append(_CMD_CHECK_IN_BLOCK)
    if held:
        yield "\n".join(held)
