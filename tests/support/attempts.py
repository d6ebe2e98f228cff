"""Run one assignment without a night around it."""

import hashlib
import sys
import tarfile
import threading
import tomllib
import uuid
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from email import message_from_bytes
from pathlib import Path

from orchestrator.config import recipe
from orchestrator.config.layers import Resolved
from orchestrator.model.attempt import Assignment, Need, Outcome, separate_tests
from orchestrator.model.job import Inputs, Job, Source, digest_of
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import OwnTests, Settings
from orchestrator.model.site import PoolSettings
from orchestrator.model.target import Platform, Python, Target
from orchestrator.runner.attempt import run_assignment
from orchestrator.runner.log import BuildLog
from orchestrator.runner.workbench import Workbench
from orchestrator.runner.workspace import new_workspace
from orchestrator.store import layout
from orchestrator.store.base import Store
from orchestrator.store.location import open_store

NIGHT = RunId(date(2026, 3, 1))
VERSION = "1.0.1.dev20260301"
PYTHON = Python(sys.version_info.minor)


def target(variant="cpu", python=PYTHON):
    return Target.parse(f"{python.tag}-{Platform.host()}-{variant}")


def resolved(text):
    """A job's settings from TOML, in which `[test]` is as a recipe has it."""
    fields = tomllib.loads(text)
    table = recipe.TestTable.model_validate(fields.get("test", {}))
    own = table.model_dump(include=set(OwnTests.model_fields))
    settings = Settings.model_validate(fields | {"test": own})
    return Resolved(settings, {}).with_tests(table, target(), ()).settings


@dataclass
class Ran:
    store: Store
    assignment: Assignment
    outcome: Outcome

    @property
    def log(self):
        return self.store.get(self.assignment.staging + layout.LOG).data.decode()

    @property
    def staged(self):
        assert self.outcome.state == "staged", self.log
        return self.outcome

    @property
    def file(self):
        return Path(self.store.location, self.staged.wheel.key)

    @property
    def requires(self):
        metadata = self.store.get(f"{self.staged.wheel.key}.metadata").data
        return message_from_bytes(metadata).get_all("Requires-Dist", [])

    def member(self, name):
        with zipfile.ZipFile(self.file) as wheel:
            return wheel.read(name).decode()

    def as_need(self, direct=True):
        job = self.assignment.job
        names = {"recipe": job.recipe, "project": job.project, "version": job.version}
        return Need(**names, wheel=self.staged.wheel, direct=direct)


class Runner:
    """A folder store and a pool, both inside `folder`."""

    def __init__(self, folder, **pool):
        self.folder, self.work = folder, folder / "work"
        self.store = open_store(str(folder / "store"))
        self.pool = {"work-dir": str(self.work), "cache-dir": str(folder / "cache"), **pool}
        self.cancel = threading.Event()

    @property
    def settings(self):
        return PoolSettings.model_validate(self.pool)

    def assign(self, source, settings="", *, name="demo", subdirectory="", job=None, **more):
        """`settings` is TOML with the tables build, test and verify, and the key archs."""
        archive = self.folder / f"{uuid.uuid4().hex}.tar.gz"
        with tarfile.open(archive, "w:gz") as tar:
            for path in Path(source).iterdir():
                tar.add(path, path.name)
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        self.store.upload(layout.snapshot(digest), archive)
        fields = {"recipe": name, "project": name, "target": target(), "version": VERSION}
        job = Job(settings=resolved(settings), **fields | (job or {}))
        frozen = Source(
            kind="path",
            origin=str(source),
            digest=digest,
            snapshot=layout.snapshot(digest),
            subdirectory=subdirectory,
        )
        staging = layout.staging(NIGHT, job.id, archive.name[:8])
        inputs = Inputs(
            project=name, target=str(job.target), source=digest, settings=digest_of(settings)
        )
        given = {"night": NIGHT, "job": job, "source": frozen, "inputs": inputs, "attempt": 1}
        return Assignment(store=self.store.url, staging=staging, **given, **more)

    def carry_out(self, assignment):
        outcome = run_assignment(self.store, assignment, self.settings, cores=2, cancel=self.cancel)
        return Ran(self.store, assignment, outcome)

    @contextmanager
    def bench(self, assignment):
        """What the steps of that attempt would work with, to try one of them alone."""
        with new_workspace(self.settings) as workspace:
            log, key = workspace.root / layout.LOG, assignment.staging + layout.LOG
            with BuildLog(log, self.store, key, (), 1 << 20) as opened:
                limits = {"cores": 2, "cancel": self.cancel}
                yield Workbench(self.store, assignment, self.settings, workspace, opened, **limits)

    def run(self, source, settings="", **more):
        return self.carry_out(self.assign(source, settings, **more))

    def test_separately(self, built):
        """Run the only separate test of a wheel that `run` has staged."""
        (test,) = separate_tests(built.assignment.job)
        return self.carry_out(test.assignment(built.assignment, built.staged))
