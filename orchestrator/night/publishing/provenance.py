"""Say how a staged file was made, as a SLSA v1 predicate.

It is public, so it is put together from named facts, and never from a whole document.
"""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from packaging.utils import canonicalize_name

from orchestrator import __version__
from orchestrator.model.attempt import Outcome, Wheel
from orchestrator.model.credentials import without_credentials
from orchestrator.model.job import Job, SecondSource, Source
from orchestrator.model.record import Attempt, JobRecord
from orchestrator.night import respin
from orchestrator.night.coordinator import OpenNight

Json = dict[str, Any]

_BUILD_TYPE = "urn:nightwheel:build:v1"
_UNNAMED_BUILDER = "urn:nightwheel:coordinator"
_SCP_LIKE = re.compile(r"(?:[^@/]+@)?([\w.-]{2,}):(?!//|:)/?(.*)")
_IMAGE_ID = re.compile(r"(.*) \(sha256:(\w+)\)")
_ENV: Json = {"build": {"env"}, "test": {"also": {"__all__": {"env"}}}}


def predicate(night: OpenNight, record: JobRecord) -> Json:
    """The provenance of a job's staged file."""
    job, made = record.job or night.graph.jobs[record.id], record.made
    assert made
    attempt = next((a for a in reversed(record.attempts) if _wheel_of(a) == made.wheel), None)
    source = respin.source_of(night.store, night.plan, job, record)
    inputs = [
        _source(source),
        *map(_checkout, source.checkouts),
        *_needs(night, job, attempt.claimed if attempt else made.started),
        *_upstreams(night, job),
        *_environment(made),
    ]
    return {
        "buildDefinition": {
            "buildType": _BUILD_TYPE,
            "externalParameters": _parameters(night, job),
            "internalParameters": _present(pool=attempt and attempt.pool, image=_image_name(made)),
            "resolvedDependencies": inputs,
        },
        "runDetails": {
            "builder": {
                "id": _public_url(night.site.public_url or "") or _UNNAMED_BUILDER,
                "version": {"nightwheel": __version__},
            },
            "metadata": {
                "invocationId": f"{night.plan.night}/{job.id}/{attempt.number if attempt else 0}",
                "startedOn": _timestamp(made.started),
                "finishedOn": _timestamp(made.finished),
            },
            "nightwheel_checks": _checks(job, made),
        },
    }


def _parameters(night: OpenNight, job: Job) -> Json:
    # A hash of the variables would let anybody try guesses at their values.
    settings = job.settings.model_dump_json(exclude=_ENV, exclude_defaults=True)
    return _present(
        run=str(night.plan.night),
        purpose=night.plan.night.purpose,
        recipe=job.recipe,
        settingsSha256=hashlib.sha256(settings.encode()).hexdigest(),
        target=job.target_name,
        version=job.version,
        builder=job.settings.build.builder,
        archs=list(map(str, job.settings.archs)),
    )


def _source(source: Source) -> Json:
    """A folder may differ from its commit, so only a git source is said to be that commit."""
    is_git = source.kind == "git"
    return _present(
        name="source",
        uri=_git_url(source.origin) if is_git else None,
        digest=_present(gitCommit=is_git and source.commit, nightwheelSource=source.digest),
        annotations=_present(
            kind=source.kind,
            ref=source.ref,
            subdirectory=source.subdirectory,
            basedOnCommit=not is_git and source.commit,
            archive=source.kind == "sdist" and source.origin,
        ),
    )


def _checkout(second: SecondSource) -> Json:
    return _present(
        name=second.name,
        uri=_git_url(second.origin),
        digest={"gitCommit": second.commit},
        annotations=_present(kind="checkout", ref=second.ref, into=second.into),
    )


def _needs(night: OpenNight, job: Job, claimed: datetime) -> Iterator[Json]:
    for need_id in night.graph.inputs(job.id):
        need, wheel = night.job(need_id), _wheel_at(night.ledger[need_id], claimed)
        yield _present(
            name=wheel and wheel.filename,
            uri=_package(need.project, need.version),
            digest=wheel and {"sha256": wheel.sha256},
            annotations={"kind": "sdist" if need.is_sdist else "need"},
        )


def _wheel_at(need: JobRecord, moment: datetime) -> Wheel | None:
    """The wheel that a need had then; it may have been rebuilt while its dependent was staged."""
    later = [_wheel_of(attempt) for attempt in need.attempts if attempt.claimed > moment]
    wheels = (need.wheel, need.kept and need.kept.made.wheel, *map(_wheel_of, need.attempts[::-1]))
    return next((wheel for wheel in wheels if wheel and wheel not in later), None)


def _wheel_of(attempt: Attempt) -> Wheel | None:
    return attempt.outcome.wheel if attempt.outcome else None


def _upstreams(night: OpenNight, job: Job) -> Iterator[Json]:
    jobs = (*map(night.job, night.graph.all_needs(job.id)), job)
    for upstream in {u.project: u for each in jobs for u in each.upstreams}.values():
        yield _present(
            name=upstream.filename,
            uri=_package(upstream.project, upstream.version),
            digest=_present(sha256=upstream.sha256),
            annotations=_present(kind="upstream", index=_public_url(upstream.index)),
        )


def _environment(made: Outcome) -> Iterator[Json]:
    """The image, and the packages that were installed for the build."""
    if found := re.search(r"sha256:(\w+)\)?$", made.image or ""):
        yield {"name": "image", "digest": {"sha256": found[1]}, "annotations": {"kind": "image"}}
    for project, version in sorted(made.dependencies.items()):
        yield {"uri": _package(project, version), "annotations": {"kind": "build-dependency"}}


def _image_name(made: Outcome) -> str | None:
    with_id = _IMAGE_ID.fullmatch(made.image or "")
    return with_id[1] if with_id else made.image


def _checks(job: Job, made: Outcome) -> Json:
    """Names and results alone: a message may quote a log, or a path of the runner."""
    return _present(
        steps=list(made.steps),
        warnings=sorted({finding.rule for finding in made.findings}),
        tested=made.tested,
        deviceTests=made.device_tests,
        servedTargets={
            str(target): "failed" if made.failure_on(target) else made.tested_on(target)
            for target in job.covers
        },
        furtherTests=[
            {"name": t.name, "result": t.result, "required": t.required, "target": str(t.target)}
            for t in made.further_tests
        ],
    )


def _git_url(origin: str) -> str | None:
    if not origin.startswith("file:") and (scp := _SCP_LIKE.fullmatch(origin)):
        origin = f"ssh://{scp[1]}/{scp[2]}"
    url = _public_url(origin)
    return url and f"git+{url}"


def _public_url(url: str) -> str | None:
    """A URL without user, password and query; None for a place on somebody's disk."""
    if not url.lower().startswith(("https://", "http://", "ssh://", "git://")):
        return None
    return re.sub("(?i)(?<=^ssh://)[^/]*@|[?#].*", "", without_credentials(url))


def _package(project: str, version: str) -> str:
    return f"pkg:pypi/{canonicalize_name(project)}@{quote(version, safe='')}"


def _timestamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
