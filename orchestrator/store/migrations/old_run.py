"""What a migration step gets of one run."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.store.migrations.plain import Json


@dataclass
class OldRun:
    """One run's documents, without their `format`. A step changes them in place.

    `plan` is None if the run has none that can be read. `records` are by job id. `staged` has the
    documents of its attempts (assignment.json, outcome.json, served.json) by key. A document that
    a step removes is deleted. `added` takes new documents by key.

    A step must give the same result each time, so it uses no clock. It may raise one of
    `plain.DAMAGE` on a malformed document, and is then run again without that document.
    """

    id: str
    plan: Json | None
    records: dict[str, Json]
    staged: dict[str, Json]
    added: dict[str, Json] = field(default_factory=dict)

    def outcomes(self) -> Iterator[Json]:
        """Every outcome, whether it lies in a record or in an attempt's folder."""
        for record in self.records.values():
            within = [record.get("made"), (record.get("kept") or {}).get("made")]
            within += [attempt.get("outcome") for attempt in record.get("attempts", ())]
            yield from filter(None, within)
        yield from (each for key, each in self.staged.items() if key.endswith("/outcome.json"))
