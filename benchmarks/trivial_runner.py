"""`nightwheel`, with a runner that stages a tiny wheel for any job and starts no process.

A job takes as long as its `build.env.SECONDS` says, and logs `PRINTS` lines each second.
"""

import hashlib
import tempfile
import zipfile
from pathlib import Path

from orchestrator.cli.app import main
from orchestrator.model.attempt import Outcome, Wheel
from orchestrator.model.base import now
from orchestrator.runner import attempt, capability
from orchestrator.runner.log import BuildLog
from orchestrator.store import documents, layout
from tests.support.wheels import make_wheel

SYSTEMS = {
    "manylinux": "manylinux_2_17",
    "musllinux": "musllinux_1_2",
    "macosx": "macosx_11_0",
    "win": "win",
}


def log_for(seconds, store, assignment, cancel):
    """Write to the real log: one line at the start, and `PRINTS` more each second."""
    build, key = assignment.job.settings.build, assignment.staging + layout.LOG
    with (
        tempfile.TemporaryDirectory() as folder,
        BuildLog(Path(folder, layout.LOG), store, key, (), build.max_log) as log,
    ):
        log.say("started")
        for _ in range(int(seconds)):
            log.write(b"compiling a file\n" * int(build.env["PRINTS"]))
            if cancel.wait(1):
                return


def run_assignment(store, assignment, pool, *, cores, cancel):
    job, started = assignment.job, now()
    python, platform = job.target.python, job.target.platform
    tag = f"{python.interpreter}-{python.tag}-{SYSTEMS[platform.family]}_{platform.arch}"
    with tempfile.TemporaryDirectory() as folder:
        file = make_wheel(Path(folder), name=job.project, version=job.version, tag=tag)
        if number := assignment.build_number:
            file = file.rename(file.with_name(file.name.replace(tag, f"{number}-{tag}")))
        key, data = assignment.staging + file.name, file.read_bytes()
        with zipfile.ZipFile(file) as archive:
            metadata = archive.read(f"{job.project}-{job.version}.dist-info/METADATA")
    store.put(key, data)
    store.put(f"{key}.metadata", metadata)
    digest = hashlib.sha256(data).hexdigest()
    pins = {need.project: need.version.partition("+")[0] for need in assignment.needs}
    wheel = Wheel(filename=file.name, sha256=digest, size=len(data), key=key, pins=pins)
    length = float(job.settings.build.env.get("SECONDS", 0))
    if "PRINTS" in job.settings.build.env:
        log_for(length, store, assignment, cancel)
    cancel.wait(length - (now() - started).total_seconds())
    outcome = Outcome(
        state="staged",
        started=started,
        finished=now(),
        wheel=wheel,
        subject=assignment.subject,
        inputs=assignment.inputs,
    )
    documents.write(store, assignment.staging + layout.OUTCOME, outcome)
    return outcome


def nightwheel() -> None:
    attempt.run_assignment, capability.refusal = run_assignment, lambda job, pool: None
    main()


if __name__ == "__main__":
    nightwheel()
