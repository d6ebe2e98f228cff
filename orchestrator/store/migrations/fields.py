"""The steps that change single fields of a run's records, jobs and findings."""

import re
from typing import Any

from orchestrator.store.migrations.old_run import OldRun
from orchestrator.store.migrations.plain import Json

_SETTING = re.compile(r"verify\.(glibc|macos|contents|max-size|allow-libraries)")


def of_records(run: OldRun) -> None:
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


def of_jobs(run: OldRun) -> None:
    """Store the name that a job is published as, which formats 1 and 2 left to be worked out."""
    plan = run.plan or {}
    jobs = [job for each in (plan, *plan.get("respins", ())) for job in each.get("jobs", ())]
    for document in (*run.records.values(), *run.staged.values()):
        jobs += [document.get("job"), document.get("kept", {}).get("job")]
    for job in jobs:
        if isinstance(job, dict) and job["project"] in job.get("names", {}).values():
            job["publish_as"] = job["project"]
    for skipped in plan.get("skipped", ()):
        # This reason is public, so it no longer says who asked.
        skipped["reason"] = re.sub("^dropped by .*, with", "dropped with", skipped["reason"])
    for outcome in run.outcomes():
        outcome.pop("compilations", None)


def of_findings(run: OldRun) -> None:
    """Give each finding the fields that were only in its message. `last_size` has moved."""
    for document in run.staged.values():
        document.pop("last_size", None)
    for outcome in run.outcomes():
        for finding in outcome.get("findings", ()):
            finding |= _fields_of(finding)


def _fields_of(finding: Json) -> Json:
    message, found = finding["message"], finding.get("found", "")
    problem = message.removeprefix(finding["path"] or "the wheel").partition(": found ")[0].strip()
    fields: Json = {"problem": problem}
    if problem == "has more findings of this rule than are listed":
        fields["total"] = int(found)
    if "not at hand" in message:
        fields["setting"] = "provider"
    elif named := _SETTING.search(message):
        fields["setting"] = named[1]
    if finding["rule"] == "macos-version" and (version := re.match(r"\d+\.\d+", found)):
        fields["value"] = version[0]
    return fields
