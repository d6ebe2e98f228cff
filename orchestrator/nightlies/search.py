"""The search of every bisection: which candidate to try next, in a row from oldest to newest."""

from collections.abc import Callable, Iterable
from typing import Literal

Verdict = Literal["good", "bad", "skip"]

#: A command that skips so many of the newest candidates will skip them all.
_MOST_SKIPPED_AT_END = 8


class Search:
    """A search over the candidates 0, 1, 2 and so on. `judge` tries one, and is asked only once."""

    def __init__(self, judge: Callable[[int], Verdict]) -> None:
        self._judge = judge
        self.verdicts: dict[int, Verdict] = {}

    def verdict(self, at: int) -> Verdict:
        """The verdict on a candidate."""
        if at not in self.verdicts:
            self.verdicts[at] = self._judge(at)
        return self.verdicts[at]

    def newest(self, last: int) -> int | None:
        """The newest candidate up to `last` that is not skipped."""
        row = range(last, -1, -1)[:_MOST_SKIPPED_AT_END]
        return next((at for at in row if self.verdict(at) != "skip"), None)

    def good_before(self, bad: int) -> int | None:
        """A good candidate before `bad`, looked for ever further back.

        It goes back by 4, 32, 256 and so on, because long strides cost the fewest trials. If none
        of those is good it tries the candidates between them, since the oldest may fail or be
        skipped for other reasons.
        """
        strides = [max(bad - 2**power, 0) for power in range(bad.bit_length() + 3)]
        found = self._first_good(strides[2::3])
        while found is None:
            failing = min(at for at, verdict in self.verdicts.items() if verdict == "bad")
            skipped = max((at for at in self.verdicts if at < failing), default=failing)
            if failing - skipped <= 1:
                return self._first_good(strides)
            found = self._first_good([(skipped + failing) // 2])
        return found

    def narrow(self, good: int, bad: int) -> tuple[int, int]:
        """The last good and the first bad candidate. Any that lie between them were skipped."""
        while True:
            between = range(good + 1, bad)
            left = [at for at in between if self.verdicts.get(at) != "skip"]
            if not left:
                return good, bad
            failing = (at for at in left if self.verdicts.get(at) == "bad")
            at = next(failing, left[(len(left) - 1) // 2])
            if (verdict := self.verdict(at)) != "skip":
                good, bad = (at, bad) if verdict == "good" else (good, at)

    def _first_good(self, row: Iterable[int]) -> int | None:
        return next((at for at in row if self.verdict(at) == "good"), None)
