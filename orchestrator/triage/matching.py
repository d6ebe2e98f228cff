"""Finds the lines of a log that a rule matches, and the first such rule for each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import compress

import regex
from pydantic_core import SchemaValidator, core_schema

from orchestrator.text.logs import log
from orchestrator.triage import lines
from orchestrator.triage.blocks import Block
from orchestrator.triage.lines import JOINED
from orchestrator.triage.rules import LogRule, built_in

#: Patterns see no more of a line than this, so none is slowed by a long one.
_WINDOW = 2000
_MARGIN = 400
_PATTERN_SECONDS = 1.0

_compiled = cache(regex.compile)

_Groups = dict[str, list[str]]
#: Rules in their order, each once for each of its `contains`, in lower case.
_RulesByWord = list[tuple[str, LogRule]]


@dataclass(frozen=True, kw_only=True)
class Hit:
    """A line of a log that a rule fits.

    `line` is as it stands in the log, and `message` is that without prefixes.
    """

    rule: LogRule
    number: int
    line: str
    message: str
    subjects: tuple[str, ...]
    item: str

    def filled(self, template: str) -> str:
        """A rule's text, with `{subject}` replaced by what the pattern caught."""
        return template.replace("{subject}", self.subjects[-1] if self.subjects else "it")


class Matcher:
    """Finds the lines of a log that rules match.

    Most lines hold no rule's `contains` text, and are dropped before any pattern is tried.
    """

    def __init__(self, site_rules: Sequence[LogRule], step: str) -> None:
        rules = [*site_rules, *built_in()]
        # Watching the clock costs more than most searches, so only a site's patterns are timed.
        self._time_limits = {id(rule): _PATTERN_SECONDS for rule in site_rules}
        #: The step that the log has reached.
        self.step = step
        self._index = [(word.lower(), rule) for rule in rules for word in rule.contains or [""]]
        words = (word for word, rule in self._index if rule.role != "harmless" and not rule.after)
        self._may_match = _sieve(tuple(dict.fromkeys(words))).isinstance_python
        self._reach = {
            rule.after: max(other.within for other in rules if other.after == rule.after)
            for rule in rules
            if rule.after
        }
        #: The name and line of the latest rule that others may come `after`.
        self._leader, self._led_at = "", 0
        self._too_slow: set[int] = set()

    def hits(self, block: Block) -> Iterator[Hit]:
        """The hits in a block, in order. Blocks must come in the order of the log."""
        if not self._is_led(block.first) and not self._may_match(block.text):
            return
        raw = block.text.split("\n")
        sieved = list(map(self._may_match, raw))
        together = "\n".join(set(compress(raw, sieved))).lower()
        index = [(word, rule) for word, rule in self._index if rule.after or word in together]
        # For each line the next one, apart from those that were joined to the line above.
        following = [*raw[1:-1], block.after.partition("\n")[0], ""]
        if JOINED in block.text:
            for at in reversed(range(len(following) - 1)):
                following[at] = following[at + (following[at] == JOINED)]
        # The lines that matched no rule. A warning in a header is repeated for each file.
        idle: set[tuple[str, str, str]] = set()
        for at, kept in enumerate(sieved):
            self._led_at += raw[at] == JOINED
            led = self._leader and self._is_led(block.first + at)
            if led or (kept and (raw[at], following[at], self.step) not in idle):
                hits = self._hits_in(raw[at], block.first + at, following[at][:_WINDOW], index)
                yield from hits
                if not hits:
                    idle.add((raw[at], following[at], self.step))

    def _is_led(self, number: int) -> bool:
        if self._leader and number - self._led_at > self._reach[self._leader]:
            self._leader = ""
        return bool(self._leader)

    def _hits_in(self, line: str, number: int, following: str, index: _RulesByWord) -> list[Hit]:
        fits = (self._first_fit(piece, number, following, index) for piece in self._pieces(line))
        hits = [hit for hit in fits if hit]
        for hit in hits:
            self._follow(hit)
        return hits

    def _follow(self, hit: Hit) -> None:
        if hit.rule.name in self._reach:
            self._leader, self._led_at = hit.rule.name, hit.number
        elif hit.rule.after and hit.rule.role == "detail":
            self._led_at = hit.number
        if hit.rule.enters:
            self.step = hit.filled(hit.rule.enters).lower()

    def _pieces(self, line: str) -> Iterable[str]:
        """The parts of a line to match: a progress bar's redraws, and windows of a long one."""
        line = line.rstrip("\r")
        if len(line) <= _WINDOW:
            return line.split("\r")
        return (
            part[max(start - _MARGIN, 0) : start + _WINDOW - _MARGIN]
            for part in line.split("\r")
            for start in range(0, len(part), _WINDOW // 2)
            if self._may_match(part[start : start + _WINDOW // 2 + _MARGIN // 2])
        )

    def _first_fit(self, line: str, number: int, following: str, index: _RulesByWord) -> Hit | None:
        message, lowered = lines.message(line), line.lower()
        text = lines.with_plain_quotes(message)
        for word, rule in [entry for entry in index if entry[0] in lowered]:
            if self._applies(rule, number) and (groups := self._fit(rule, text, following)):
                if rule.role == "harmless":
                    return None
                return Hit(
                    rule=rule,
                    number=number,
                    line=lines.starting_near(word, line),
                    message=lines.starting_near(word, message),
                    subjects=tuple(groups["subject"]),
                    item="".join(groups["item"]),
                )
        return None

    def _applies(self, rule: LogRule, number: int) -> bool:
        if rule.after and (rule.after != self._leader or number - self._led_at > rule.within):
            return False
        return (not rule.steps or self.step in rule.steps) and id(rule) not in self._too_slow

    def _fit(self, rule: LogRule, text: str, following: str) -> _Groups | None:
        """What the rule's named groups caught, or None if it does not fit."""
        limit = self._time_limits.get(id(rule))
        try:
            groups = _search(rule.pattern, text, limit) if rule.pattern else {}
            if groups is None or _search(rule.unless, text, limit) is not None:
                return None
            if rule.before and _search(rule.before, lines.message(following), limit) is None:
                return None
        except TimeoutError:
            log.warning("a triage rule is too slow and is left out", rule=rule.name or rule.pattern)
            self._too_slow.add(id(rule))
            return None
        return {"subject": [], "item": []} | groups


def _search(patterns: Sequence[str], text: str, limit: float | None) -> _Groups | None:
    for pattern in patterns:
        if found := _compiled(pattern).search(text, timeout=limit):
            return found.capturesdict()
    return None


@lru_cache(maxsize=8)
def _sieve(words: tuple[str, ...]) -> SchemaValidator:
    """A fast test of whether a text holds any of `words`.

    pydantic's patterns run on Rust's regex crate, which looks for hundreds of words in one pass.
    Python's matchers try them in turn at each character.
    """
    escaped = ("".join(f"\\x{{{ord(letter):x}}}" for letter in word) for word in words)
    return SchemaValidator(core_schema.str_schema(pattern=f"(?i){'|'.join(escaped)}"))
