"""The first step for a run: what formats 1 and 2 stored in more than one way gets one shape."""

from typing import Any

from orchestrator.store.migrations.old_run import OldRun


def migrate(run: OldRun) -> None:
    """Drop each null and the format of an outcome within a record; give a failed rebuild its field.

    The first release stored its defaults, and a null was always the default.
    """
    _drop_nulls([run.plan, *run.records.values(), *run.staged.values()])
    for outcome in run.outcomes():
        outcome.pop("format", None)
    for record in run.records.values():
        if record.get("state") in ("published", "reused") and record.get("reason"):
            record["failed_rebuild"] = record.pop("reason")


def _drop_nulls(value: Any) -> None:
    if isinstance(value, dict):
        for key in [key for key, each in value.items() if each is None]:
            del value[key]
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        _drop_nulls(each)
