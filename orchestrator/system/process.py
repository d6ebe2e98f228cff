"""The only place that starts a process: time-out, cancellation, tree kill, log and masking."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import psutil

#: Every descendant inherits this variable, so even one that became a daemon can be found.
MARKER = "NIGHTWHEEL_PROCESS"

_MASK = b"***"
_TAIL_LINES = 200
_LONGEST_LINE = 1 << 16

Command = Sequence[str | Path] | str
ProcessEnd = Literal["exited", "timeout", "cancelled"]


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a process ended. `tail` is the masked end of what it printed."""

    code: int
    ending: ProcessEnd
    tail: str
    stdout: str = ""

    @property
    def ok(self) -> bool:
        """Whether the process ended by itself with code 0."""
        return self.code == 0 and self.ending == "exited"


class Masker:
    """Hides secrets, also those that span lines, in output that arrives line by line."""

    def __init__(self, secrets: Iterable[str]) -> None:
        parts = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._parts = sorted((os.fsencode(part) for part in parts if part), key=len, reverse=True)

    def mask(self, data: bytes) -> bytes:
        """The bytes with every secret hidden."""
        for part in self._parts:
            data = data.replace(part, _MASK)
        return data

    def mask_text(self, text: str) -> str:
        """The text with every secret hidden."""
        return self.mask(text.encode(errors="replace")).decode(errors="replace")

    def lines(self, stream: IO[bytes]) -> Iterator[bytes]:
        """Masked lines. A very long one comes in pieces that never cut a secret in two."""
        overlap = len(self._parts[0]) if self._parts else 0
        held = b""
        while piece := stream.readline(_LONGEST_LINE):
            data = self.mask(held + piece)
            cut = len(data) if piece.endswith(b"\n") else max(len(data) - overlap, 0)
            held = data[cut:]
            yield data[:cut]
        yield held


def quote(argument: str | Path) -> str:
    """`argument` as one word of this system's shell."""
    if sys.platform == "win32":
        return subprocess.list2cmdline([str(argument)])
    return shlex.quote(str(argument))


def display(command: Command) -> str:
    """A command as one line that could be typed into a shell."""
    return command if isinstance(command, str) else " ".join(map(quote, command))


def run(
    command: Command,
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    output: Callable[[bytes], object] | None = None,
    capture: bool = False,
    secrets: Iterable[str] = (),
    cancel: threading.Event | None = None,
    owner: str = "",
) -> Result:
    """Run `command` (a string goes to the shell) and leave none of its descendants behind.

    Masked output goes to `output`. With `capture`, standard output is returned unmasked instead.
    `env` replaces this process's environment. `owner` lets `kill_owned` find the descendants
    after this process has died. A program that cannot be started gives code 127, as in a shell.
    """
    marker = f"{owner}/{uuid.uuid4().hex}"
    masker = Masker(secrets)
    tail: deque[bytes] = deque(maxlen=_TAIL_LINES)
    stdout: list[bytes] = []

    def emit(line: bytes) -> None:
        tail.append(line)
        if output:
            output(line)

    def result(code: int, ending: ProcessEnd) -> Result:
        return Result(code=code, ending=ending, tail=_text(tail).strip(), stdout=_text(stdout))

    older = set(psutil.pids())
    try:
        child = _start(
            command, cwd, {**(os.environ if env is None else env), MARKER: marker}, capture
        )
    except OSError as error:
        emit(masker.mask(f"{error.filename}: command not found: {error.strerror}\n".encode()))
        return result(127, "exited")
    assert child.stdout
    readers = [_PipeReader(child.stderr or child.stdout, masker.lines, emit)]
    if capture:
        readers.append(_PipeReader(child.stdout, iter, stdout.append))
    try:
        ending = _wait(child, time.monotonic() + timeout, cancel)
    finally:
        _kill_tree(child, marker, older)
    for reader in readers:
        reader.finish()
    return result(child.returncode, ending)


def kill_owned(owner: str) -> int:
    """End whatever still runs from calls to `run` with this `owner`. Returns how many."""
    return _kill_marked(f"{owner}/", set())


def _text(lines: Iterable[bytes]) -> str:
    return b"".join(lines).decode(errors="replace")


def _start(
    command: Command, cwd: Path | None, env: Mapping[str, str], capture: bool
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command if isinstance(command, str) else [str(word) for word in command],
        shell=isinstance(command, str),
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if capture else subprocess.STDOUT,
        # Without a terminal nothing can stop to ask for a password.
        start_new_session=True,
    )


class _PipeReader(threading.Thread):
    """Drains a pipe, also when the receiver fails (a full disk), so the child never blocks."""

    def __init__(
        self,
        stream: IO[bytes],
        split: Callable[[IO[bytes]], Iterator[bytes]],
        receive: Callable[[bytes], object],
    ) -> None:
        super().__init__(daemon=True)
        self._stream, self._split, self._receive = stream, split, receive
        self._error: OSError | None = None
        self.start()

    def run(self) -> None:
        with self._stream:
            for line in self._split(self._stream):
                try:
                    self._receive(line)
                except OSError as error:
                    self._error = error

    def finish(self) -> None:
        self.join(timeout=10)
        if self._error:
            raise self._error


def _wait(
    child: subprocess.Popen[bytes], deadline: float, cancel: threading.Event | None
) -> ProcessEnd:
    # Popen.wait with a time-out polls, which would add up to 50 ms to every short command.
    waiter = threading.Thread(target=child.wait, daemon=True)
    waiter.start()
    while waiter.is_alive():
        if cancel and cancel.is_set():
            return "cancelled"
        if time.monotonic() >= deadline:
            return "timeout"
        waiter.join(0.1)
    return "exited"


def _kill_tree(child: subprocess.Popen[bytes], marker: str, older: set[int]) -> None:
    if child.returncode is None:
        with suppress(psutil.Error):
            root = psutil.Process(child.pid)
            _kill([root, *root.children(recursive=True)])
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    _kill_marked(marker, older)
    child.wait()


def _kill_marked(prefix: str, spared: set[int]) -> int:
    """`spared` are known not to be ours; on a busy machine, reading every process is slow."""
    killed: set[int] = set()
    # One may fork while the others are being killed, so look again until none is new.
    while found := list(_marked(prefix, set(psutil.pids()) - spared - killed)):
        _kill(found)
        killed.update(process.pid for process in found)
    return len(killed)


def _marked(prefix: str, pids: Iterable[int]) -> Iterator[psutil.Process]:
    for pid in pids:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(MARKER, "").startswith(prefix):
                yield process


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
