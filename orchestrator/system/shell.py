"""Makes a shell command run every line, and fail if a line or a part of a pipe does.

Left alone, `sh` reports only the last line and the last part of a pipe, and `cmd` runs only the
first line.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

_STRICT = "set -e  # a failing line fails the command\n"
_SH_CHECK = 'line_status=$?; [ "$line_status" = 0 ] || exit "$line_status"\n'
#: `set -e` passes over a failure before `&&`, and after `!`.
_UNCHECKED = re.compile(r"&&|^\s*!\s")
_PYTEST = re.compile(r"(?<![\w./-])py\.?test(?![\w./-])")

#: Many an `sh` has no `pipefail`, and with it `yes | head` fails. Here `cat` stands between writer
#: and reader. If it cannot write, the reader has cut the writer short, which is then no failure.
_PIPES = """\
pipe_open() { pipe_notes=$(command -p mktemp -d) || exit; trap 'command -p rm -r "$pipe_notes"' 0; }
pipe_write() { trap 'echo exit $? >"$pipe_notes/status"' EXIT; }
pipe_relay() { command -p cat 2>/dev/null || : >"$pipe_notes/cut"; }
pipe_close() { test $1 = 0 -a ! -e "$pipe_notes/cut" || exit $1; . "$pipe_notes/status"; }
"""
_OPEN, _RELAY, _CLOSE = " (pipe_open; (pipe_write; ( ", ")) | pipe_relay | ( ", "); pipe_close $?)"
_BAR = re.compile(r"(?<![|>])\|(?![|&])")
#: Where a command may begin, and where a pipe may end. The shell is asked which places are real.
_BEGINS = re.compile(r"^|[;&|(){!`\n]|\b(?:if|then|elif|else|while|until|do)\s")
_ENDS = re.compile(r"[;&)`\n]|\|\||\s#|\Z")

_CMD_CHECK = 'if not "%ERRORLEVEL%"=="0" exit %ERRORLEVEL%'
#: A block is expanded before it runs, so there the code cannot be read.
_CMD_CHECK_IN_BLOCK = "if errorlevel 1 exit 1\nif not errorlevel 0 exit 1"
_CMD_COMMENT = re.compile(r"\s*@?(rem(\s|$)|::|$)", re.IGNORECASE)
_CMD_LITERAL = re.compile(r'\^.|"[^"]*"?')
#: In a batch file any other percent sign, as in `a%20b`, would be taken for an argument.
_CMD_PERCENT = re.compile(r"(%%|%[A-Za-z_][\w()]*(?::[^%\n]*)?%)|%")
#: A batch file is read in the console's code page, and cibuildwheel fills in no file's braces.
_CMD_CARRIED = re.compile(r"[^\x00-\x7f]+|\{\w+\}")


def tools_of(command: str) -> list[str]:
    """What a test command needs in its environment: pytest, if it calls that.

    Without a pytest of its own, the command would find the machine's, on another Python.
    """
    return ["pytest"] if _PYTEST.search(command) else []


def has_lines(command: str) -> bool:
    """Whether a command has more than one line."""
    return "\n" in command.strip()


def for_sh(command: str, parses: Callable[[str], bool]) -> str:
    """The command as a script that stops at a failing line, and in which a pipe can fail.

    `parses` says whether `sh` finds no syntax error in a text.
    """
    if command.startswith((_STRICT, _PIPES)):
        return command
    script = _checked_lines(command, parses) if has_lines(command) else command
    piped = _checked_pipes(script, parses) if _BAR.search(script) and parses(script) else script
    return _PIPES * (piped != script) + piped


def with_plain_pipes(script: str) -> str:
    """A script of `for_sh` with its pipes as they were written, for a person to read."""
    return script.replace(_PIPES, "").replace(_OPEN, "").replace(_RELAY, "|").replace(_CLOSE, "")


def _checked_pipes(script: str, parses: Callable[[str], bool]) -> str:
    """The script with the functions of `_PIPES` around each pipe, from the last to the first."""

    def is_command(start: int, end: int) -> bool:
        return parses(f"{script[:start]} ( {{ {script[start:end]}; }} ){script[end:]}")

    bar = len(script)
    while bars := [found.start() for found in _BAR.finditer(script) if found.start() < bar]:
        bar = bars[-1]
        if parses(f"{script[:bar]}| ;{script[bar + 1 :]}"):
            continue  # it is in a string, a comment or a here-document
        starts = reversed([found.end() for found in _BEGINS.finditer(script, 0, bar)])
        ends = (found.start() for found in _ENDS.finditer(script, bar + 1))
        start = next((start for start in starts if is_command(start, bar)), None)
        if start is not None and (end := next((e for e in ends if is_command(bar + 1, e)), None)):
            pipe = _OPEN + script[start:bar] + _RELAY + script[bar + 1 : end] + _CLOSE
            script, bar = script[:start] + pipe + script[end:], bar + len(_OPEN)
    return script


def _checked_lines(command: str, parses: Callable[[str], bool]) -> str:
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
