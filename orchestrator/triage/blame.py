"""Chooses, among the log lines that rules matched, the one that caused the failure."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import get_args

from orchestrator.model.finding import FailureKind
from orchestrator.triage.blocks import Block
from orchestrator.triage.matching import Hit
from orchestrator.triage.rules import LineRole, LogRule

MOST_ITEMS = 200
#: A suspect or vague line is forgotten when the build goes on for this many lines.
_PATIENCE = 100
#: ninja prints its verdict above the command's output.
_VERDICT_REACH = 4

_STRENGTH: dict[LineRole, int] = {role: 5 - n for n, role in enumerate(get_args(LineRole)[:6])}
_ALL_KINDS: tuple[FailureKind, ...] = get_args(FailureKind)


@dataclass(frozen=True, kw_only=True)
class Blamed:
    """A line that may be the cause of a failure, with the block around it."""

    hit: Hit
    block: Block
    #: By role, and then a site's rule before a built-in one.
    strength: tuple[int, bool]


@dataclass(kw_only=True)
class _Case:
    """The evidence for one kind of failure. It is `confirmed` once a tool gave up after it."""

    blamed: Blamed | None = None
    confirmed: bool = False
    last_line: int = 0
    items: dict[str, None] = field(default_factory=dict)

    @property
    def is_firm(self) -> bool:
        """Whether it blames a line that is a cause, and not only a possible one."""
        return self.blamed is not None and self.blamed.strength[0] >= _STRENGTH["cause"]


class Blame:
    """Tracks which line most likely made the build fail, as the log is read in order.

    It holds one line for each kind of failure, so memory does not grow with the log.
    """

    def __init__(self, site_rules: Collection[LogRule]) -> None:
        self._site_rules = {id(rule) for rule in site_rules}
        self._cases: defaultdict[FailureKind, _Case] = defaultdict(_Case)
        #: The cases set aside because the build went on, and because a step then succeeded.
        self._survived: dict[FailureKind, _Case] = {}
        self._before_success: dict[FailureKind, _Case] = {}
        self._verdict_line = -_VERDICT_REACH
        #: The job has failed for a known reason, and the rest of the log is its clean-up.
        self.settled = False

    def weigh_all(self, hits: Iterable[Hit], block: Block) -> None:
        """Take a block's matched lines into account, stopping once the cause is certain."""
        for hit in hits:
            self._expire(hit.number)
            self._weigh(hit, block)
            if self.settled:
                return
        self._expire(block.last)

    def strongest(self) -> Blamed | None:
        """The line most to blame, if there is one.

        Among equals the earliest, since later errors tend to follow from it.
        """
        blamed = (case.blamed for case in self._cases.values() if case.blamed)
        return max(blamed, key=lambda each: (each.strength, -each.hit.number), default=None)

    def items(self, kind: FailureKind) -> tuple[str, ...]:
        """What rules have listed for a kind of failure, such as the tests that failed."""
        return tuple(self._cases[kind].items)

    def _weigh(self, hit: Hit, block: Block) -> None:
        rule = hit.rule
        if rule.clears or rule.role in ("progress", "success"):
            self._forget(rule.clears or _ALL_KINDS, for_good=rule.role in ("success", "decisive"))
        earlier = self._before_success if rule.role == "end" else {}
        self._revive(rule.revives, earlier | self._survived)
        if rule.role in _STRENGTH:
            self._accuse(hit, block)
        if hit.item and len(items := self._cases[rule.kind].items) < MOST_ITEMS:
            items[hit.item] = None
        if rule.role in ("verdict", "end"):
            self._confirm(hit.number)
        if rule.role == "end":
            self.settled = any(case.is_firm for case in self._cases.values())

    def _expire(self, number: int) -> None:
        for kind, case in list(self._cases.items()):
            weak = case.blamed and not case.is_firm and not case.confirmed
            if weak and number - case.last_line > _PATIENCE:
                del self._cases[kind]

    def _accuse(self, hit: Hit, block: Block) -> None:
        case = self._cases[hit.rule.kind]
        case.last_line = hit.number
        strength = (_STRENGTH[hit.rule.role], id(hit.rule) in self._site_rules)
        held = case.blamed.strength if case.blamed else (-1, False)
        # In chained tracebacks the last error ended the build, so a later vague line wins.
        newer_wins = hit.rule.role in ("vague", "complaint") and not case.confirmed
        if strength > held or (strength == held and newer_wins):
            case.blamed = Blamed(hit=hit, block=block, strength=strength)
            case.confirmed = hit.number - self._verdict_line <= _VERDICT_REACH

    def _confirm(self, number: int) -> None:
        self._verdict_line = number
        for case in self._cases.values():
            case.confirmed = case.blamed is not None

    def _forget(self, kinds: Collection[FailureKind], *, for_good: bool) -> None:
        if for_good:
            cases = self._survived | self._cases
            self._before_success |= {kind: case for kind, case in cases.items() if case.is_firm}
            self._survived.clear()
        for kind in [kind for kind in self._cases if kind in kinds]:
            if for_good:
                del self._cases[kind]
            elif not self._cases[kind].confirmed:
                self._survived[kind] = self._cases.pop(kind)

    def _revive(self, kinds: Collection[FailureKind], past: dict[FailureKind, _Case]) -> None:
        """Consider again the errors of these kinds that the build seemed to have survived.

        That is done only if no other error is still a candidate.
        """
        if kinds and not any(case.blamed for case in self._cases.values()):
            self._cases.update({k: case for k, case in past.items() if k in kinds})
