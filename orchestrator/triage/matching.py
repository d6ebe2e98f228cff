"""Find the lines that rules are about, and the first rule that fits each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import regex
from pydantic_core import SchemaValidator, core_schema

from orchestrator.logs import log
from orchestrator.triage import lines
from orchestrator.triage.reading import Block
from orchestrator.triage.rules import Rule

#: Patterns see no more of a line than this, so none is slowed by a long one.
_WINDOW = 2000
_PATTERN_SECONDS = 1.0

_compiled = cache(regex.compile)


@dataclass(frozen=True, kw_only=True)
class Hit:
    """`line` is as it stands in the log, and `message` is that without prefixes."""

    rule: Rule
    number: int
    line: str
    message: str
    subjects: tuple[str, ...] = ()
    items: tuple[str, ...] = ()


class Matcher:
    """Nearly every line of a log holds no rule's `contains`, and is never seen by Python."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [(tuple(map(str.lower, rule.contains)) or ("",), rule) for rule in rules]
        self._words = tuple(dict.fromkeys(word for words, _ in self._rules for word in words))
        self._may_match = _sieve(self._words).isinstance_python
        self._too_slow: set[Rule] = set()

    def hits(self, block: Block) -> Iterator[Hit]:
        if not self._may_match(block.text):
            return
        candidates = list(self._candidates(block))
        together = "\n".join(line for _, line in candidates).lower()
        present = [
            (word, rule) for words, rule in self._rules for word in words if word in together
        ]
        for number, line in candidates:
            if hit := self._first_fit(present, number, line):
                yield hit

    def _candidates(self, block: Block) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(block.text.split("\n"), start=block.first):
            if self._may_match(line):
                parts = filter(self._may_match, line.split("\r")) if "\r" in line else [line]
                yield from ((number, piece) for part in parts for piece in self._pieces(part))

    def _pieces(self, line: str) -> Iterator[str]:
        if len(line) <= _WINDOW:
            return iter([line])
        starts = range(0, len(line) - _WINDOW // 2, _WINDOW // 2)
        return filter(self._may_match, (line[start : start + _WINDOW] for start in starts))

    def _first_fit(self, rules: list[tuple[str, Rule]], number: int, line: str) -> Hit | None:
        message, lowered = lines.message(line), line.lower()
        text = lines.with_plain_quotes(message)
        for word, rule in rules:
            if word in lowered and (groups := self._fit(rule, text)) is not None:
                subjects, items = (tuple(groups.get(name, ())) for name in ("subject", "item"))
                return Hit(
                    rule=rule,
                    number=number,
                    line=line,
                    message=message,
                    subjects=subjects,
                    items=items,
                )
        return None

    def _fit(self, rule: Rule, text: str) -> dict[str, list[str]] | None:
        """What the rule's named groups caught, or None if it does not fit."""
        if self._too_slow and rule in self._too_slow:
            return None
        try:
            groups = _search(rule.pattern, text) if rule.pattern else {}
            return groups if groups is None or _search(rule.unless, text) is None else None
        except TimeoutError:
            log.warning("a triage rule is too slow and is left out", rule=rule.name or rule.pattern)
            self._too_slow.add(rule)
            return None


def _search(patterns: Sequence[str], text: str) -> dict[str, list[str]] | None:
    for pattern in patterns:
        if found := _compiled(pattern).search(text, timeout=_PATTERN_SECONDS):
            return found.capturesdict()
    return None


@lru_cache(maxsize=8)
def _sieve(words: tuple[str, ...]) -> SchemaValidator:
    """Accepts text that holds any of `words`.

    pydantic's patterns run on Rust's regex engine, which looks for hundreds of words in one pass.
    Python's engines try them in turn at each character.
    """
    escaped = ("".join(f"\\x{{{ord(letter):x}}}" for letter in word) for word in words)
    return SchemaValidator(core_schema.str_schema(pattern=f"(?i){'|'.join(escaped)}"))
