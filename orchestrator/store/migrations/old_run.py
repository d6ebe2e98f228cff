"""What a migration step gets of one run."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.store.migrations.plain import Json


@dataclass
class OldRun:
    """One run's documents, without their `format`. A step changes them in place.

    `plan` is None if the run has none that can be read. `records` are by job id. `staged` has the
    documents of its attempts (assignment.json, outcome.json, served.json) by key. A document that
    a step removes is deleted.

    A step must give the same result each time, so it uses no clock. It may raise one of
    `plain.DAMAGE` on a malformed document, and is then run again without that document.
    """

    plan: Json | None
    records: dict[str, Json]
    staged: dict[str, Json]

    def outcomes(self) -> Iterator[Json]:
        """Every outcome, whether it lies in a record or in an attempt's folder."""
        for record in self.records.values():
            yield from outcomes_in(record)
        yield from (each for key, each in self.staged.items() if key.endswith("/outcome.json"))


def outcomes_in(record: Json) -> Iterator[Json]:
    """The outcomes that a job record holds."""
    within = [record.get("made"), (record.get("kept") or {}).get("made")]
    within += [attempt.get("outcome") for attempt in record.get("attempts", ())]
    return filter(None, within)


def id_of(job: Json) -> str:
    """A planned job's id."""
    return f"{job['recipe']}/{'sdist' if job.get('is_sdist') else job['target']}"
