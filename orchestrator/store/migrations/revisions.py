"""The step that gives a plan its revisions, and its blocked jobs their obstacles.

Formats 1 and 2 kept respins in the plan, and all else about a rebuild in each job's record.
"""

import hashlib
import re
from collections.abc import Iterator
from datetime import datetime

from orchestrator.store.migrations.old_run import OldRun, id_of
from orchestrator.store.migrations.plain import Json

_REFUSED = re.compile(r"the respin from (.*?) was refused, because (.*)", re.DOTALL)
_NEW_VERSION = "; that needs a new version, so a new night"
_OBSTACLES = {
    "upstream": r"upstream (?P<name>\S+) has no wheel for it: (?P<detail>.*)",
    "pin": r"it pins a recipe that could not be planned: (?P<name>.*)",
    "borrowed": r"it is taken from the run (?P<name>\S+), which has no wheel for it; .*",
}
#: Inputs that no job has, for a wheel that was not made from what its plan now says.
_OTHER_INPUTS = {"project": "", "target": "", "source": "", "settings": ""}


def migrate(run: OldRun) -> None:
    """Make each respin and each request for a rebuild a revision, and move rebuilt jobs there."""
    plan = run.plan or {}
    entries = plan.pop("respins", [])
    jobs = {id_of(job): job for job in plan.get("jobs", ())}
    revisions: dict[str, Json] = {}
    verdicts: dict[str, Json] = {}
    for entry in entries:
        respin = revisions.setdefault(entry["id"], _revision(entry["id"], entry["request"]))
        respin.setdefault("sources", {})[entry["recipe"]] = entry["source"]
        if entry.get("state", "open") != "open":
            verdicts[entry["id"]] = _verdict(entry)
        else:  # a kill may have kept some of its records from following it
            respin["asks"] += map(id_of, entry["jobs"])
            jobs |= {id_of(job): job for job in entry["jobs"] if id_of(job) in jobs}
    for job_id, record in run.records.items():
        for rebuild in record.get("rebuilds", ()):
            revision = _followed(rebuild, record.get("respin"), revisions, verdicts)
            revision["asks"] += [job_id] * (job_id not in revision["asks"])
        _mark_other_inputs(record, jobs.get(job_id))
        if (job := record.pop("job", None)) and job_id in jobs and job != jobs[job_id]:
            jobs[job_id] = job
            revisions[record["rebuilds"][-1]["revision"]]["jobs"].append(job)
        if kept := record.pop("kept", None):
            record["replaces"] = kept["made"]
        record["writes"] = record.pop("revision", 0)
        record.pop("source", None)
        record.pop("respin", None)
    for job in jobs.values():
        if "blocked" in job:
            job["blocked"] = _obstacle(job["blocked"], plan["recipes"][job["recipe"]])
    if run.plan and revisions:
        run.plan |= {"jobs": list(jobs.values()), "revisions": list(_in_order(revisions, verdicts))}


def _obstacle(said: str | None, recipe: Json) -> Json | None:
    if not said or recipe.get("error"):
        return {"kind": "unplanned", "detail": said} if said else None
    for kind, pattern in _OBSTACLES.items():
        if found := re.fullmatch(pattern, said, re.DOTALL):
            return {"kind": kind, **found.groupdict()}
    return {"kind": "upstream", "detail": said}


def _revision(revision_id: str, request: Json) -> Json:
    said = {key: request[key] for key in ("by", "at", "reason") if key in request}
    return {"id": revision_id, "request": said, "asks": [], "jobs": []}


def _verdict(entry: Json) -> Json:
    """When a respin was decided was not stored, so its verdict has the respin's own request."""
    verdict = {"id": f"{entry['id']}-verdict", "request": entry["request"], "decides": entry["id"]}
    if entry["state"] == "switched":
        return verdict
    if not (said := _REFUSED.fullmatch(entry["reason"])):
        return verdict | {"refusal": {"kind": "replaced"}}
    kind = "metadata" if said[2].startswith("the dependency metadata of ") else "failed"
    detail = said[2].removesuffix(_NEW_VERSION) if kind == "metadata" else said[2]
    return verdict | {"refusal": {"kind": kind, "source": said[1], "detail": detail}}


def _followed(
    rebuild: Json, awaited: str | None, revisions: dict[str, Json], verdicts: dict[str, Json]
) -> Json:
    """The revision for a record's request, which is given that revision's id and verdict."""
    respin = revisions.get(rebuild.pop("respin", ""))
    # A plain rebuild that was asked for during a respin had that respin's id too.
    if respin and respin["request"]["at"] == rebuild["at"]:
        verdict = None if respin["id"] == awaited else verdicts.get(respin["id"])
        decided = "refused" if verdict and "refusal" in verdict else "switched"
        rebuild |= {"revision": respin["id"], "verdict": decided if verdict else "awaited"}
        return respin
    revision_id = hashlib.sha256(f"{rebuild['by']} {rebuild['at']}".encode()).hexdigest()[:12]
    rebuild["revision"] = revision_id
    return revisions.setdefault(revision_id, _revision(revision_id, rebuild))


def _mark_other_inputs(record: Json, planned: Json | None) -> None:
    """Reuse takes a wheel without inputs to be of its plan's job and source, which some are not."""
    last = (record.get("rebuilds") or [{}])[-1].get("verdict")
    if record.get("failed_rebuild") and last == "switched":
        record["made"]["inputs"] = _OTHER_INPUTS
    kept = record.get("kept")
    if kept and (record.get("source") or kept.get("job", planned) != record.get("job")):
        kept["made"]["inputs"] = _OTHER_INPUTS


def _in_order(revisions: dict[str, Json], verdicts: dict[str, Json]) -> Iterator[Json]:
    for each in sorted(
        revisions.values(), key=lambda r: datetime.fromisoformat(r["request"]["at"])
    ):
        yield each
        if each["id"] in verdicts:
            yield verdicts[each["id"]]
