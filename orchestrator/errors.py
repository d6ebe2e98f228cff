"""Every error that ends a command, with the exit code that it ends with."""

import difflib
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

T = TypeVar("T")


class NightwheelError(Exception):
    """The work could not be done. The message says what failed, why, and what to try."""

    exit_code = 3


class RefusedError(NightwheelError):
    """The request was understood and the answer is no."""

    exit_code = 1


class DiscardedError(RefusedError):
    """The run on which a command works has been discarded."""


class UsageError(NightwheelError):
    """A flag, an argument or a setting is wrong."""

    exit_code = 2


class ConfigError(UsageError):
    """All the mistakes found in a set of files."""

    def __init__(self, mistakes: Iterable[str]) -> None:
        self.mistakes = tuple(dict.fromkeys(mistakes))
        if len(self.mistakes) == 1:
            super().__init__(self.mistakes[0])
        else:
            lines = "".join(f"\n  {mistake}" for mistake in self.mistakes)
            super().__init__(f"{len(self.mistakes)} mistakes in the configuration:{lines}")


class MissingExtraError(UsageError):
    """A feature needs an extra that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the extra '{extra}'. Install it with "
            f"`pip install '.[{extra}]'` in Nightwheel's source folder, "
            f"or add [{extra}] to the wheel or URL that you installed from"
        )


class UnreachableError(NightwheelError):
    """A store, an index, a source or an engine did not answer."""


class ProjectError(NightwheelError):
    """The project's own code failed, so trying again will not help."""


class FormatError(NightwheelError):
    """A stored document is damaged, or was written by a newer version."""


def parsed(name: str, parse: Callable[[str], T], text: str) -> T:
    """`parse(text)`, with its ValueError as a usage error that names the flag or setting."""
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a misspelt word; empty when nothing is close."""
    close = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0.6)
    return f"; did you mean '{close[0]}'?" if close else ""


def choice_hint(word: str, choices: Collection[str]) -> str:
    """The end of a message about a wrong word: a suggestion, or else all the choices."""
    return suggestion(word, choices) or f"; choose from {', '.join(choices)}"
