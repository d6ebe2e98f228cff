"""Weigh the lines that rules matched, in the log's order, and keep the one to blame."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import get_args

from orchestrator.model.diagnosis import FailureKind
from orchestrator.triage.matching import Hit
from orchestrator.triage.reading import Block
from orchestrator.triage.rules import Role, Rule

MOST_ITEMS = 200

_STRENGTH: dict[Role, int] = {"decisive": 4, "cause": 3, "suspect": 2, "vague": 1, "verdict": 0}
_ALL_KINDS: tuple[FailureKind, ...] = get_args(FailureKind)


@dataclass(frozen=True, kw_only=True)
class Blamed:
    hit: Hit
    block: Block
    #: By role, and then a site's rule before a built-in one.
    strength: tuple[int, bool]


@dataclass(kw_only=True)
class _Case:
    """What speaks for one kind of failure. It is `confirmed` once a tool gave up after it."""

    blamed: Blamed | None = None
    confirmed: bool = False
    items: dict[str, None] = field(default_factory=dict)


class Blame:
    """Holds one line for each kind, so memory does not grow with the log."""

    def __init__(self, site_rules: Collection[Rule]) -> None:
        self._site_rules = {id(rule) for rule in site_rules}
        self._cases: defaultdict[FailureKind, _Case] = defaultdict(_Case)
        #: The job has failed for a known reason, and the rest of the log is its clean-up.
        self.settled = False

    def weigh(self, hit: Hit, block: Block) -> None:
        rule = hit.rule
        if rule.role == "success":
            self._forget(rule.clears or _ALL_KINDS, even_confirmed=True)
        elif rule.clears or rule.role == "progress":
            self._forget(rule.clears or _ALL_KINDS, even_confirmed=rule.role == "decisive")
        if rule.role in _STRENGTH:
            self._accuse(hit, block)
        if rule.role in ("verdict", "end"):
            self._confirm()
        if rule.role == "end" and (blamed := self.strongest()):
            self.settled = blamed.strength[0] >= _STRENGTH["cause"]
        if hit.items and len(items := self._cases[rule.kind].items) < MOST_ITEMS:
            items.update(dict.fromkeys(hit.items))

    def strongest(self) -> Blamed | None:
        """Among equals the earliest, since later errors tend to follow from it."""
        blamed = (case.blamed for case in self._cases.values() if case.blamed)
        return max(blamed, key=lambda each: (each.strength, -each.hit.number), default=None)

    def items(self, kind: FailureKind) -> tuple[str, ...]:
        return tuple(self._cases[kind].items)[:MOST_ITEMS]

    def _accuse(self, hit: Hit, block: Block) -> None:
        case = self._cases[hit.rule.kind]
        strength = (_STRENGTH[hit.rule.role], id(hit.rule) in self._site_rules)
        # Of several vague lines, as in chained tracebacks, the last before a verdict ended it.
        newer_wins = hit.rule.role == "vague" and not case.confirmed
        held = case.blamed.strength if case.blamed else (-1, False)
        if strength > held or (strength == held and newer_wins):
            case.blamed, case.confirmed = Blamed(hit=hit, block=block, strength=strength), False

    def _confirm(self) -> None:
        for case in self._cases.values():
            case.confirmed = case.blamed is not None

    def _forget(self, kinds: Collection[FailureKind], *, even_confirmed: bool) -> None:
        for kind, case in list(self._cases.items()):
            if kind in kinds and (even_confirmed or not case.confirmed):
                del self._cases[kind]
