"""An outcome counts only for the assignment that it answers."""

import pytest

from orchestrator.model import settings
from orchestrator.model.attempt import Need, Outcome, Wheel
from orchestrator.model.base import now
from orchestrator.store import attempts, documents, layout
from tests.support.attempts import Runner
from tests.support.projects import quick_project

WHEEL = Wheel(filename="demo.whl", sha256="a" * 64, size=1, key="staged")
OTHER_WHEEL = WHEEL.replace(sha256="b" * 64)
NEED = Need(recipe="base", project="base", version="1", wheel=WHEEL)
STEP = settings.TestStep(name="smoke", command="true")

CHANGES = {
    "store": lambda given: {"store": "https://example.org/another/"},
    "inputs": lambda given: {"inputs": given.inputs.replace(source="another")},
    "version": lambda given: {"job": given.job.replace(version="2")},
    "build number": lambda given: {"build_number": 1},
    "need": lambda given: {"needs": (NEED.replace(wheel=OTHER_WHEEL),)},
    "wheel": lambda given: {"under_test": OTHER_WHEEL},
    "test": lambda given: {"test": STEP.replace(command="false")},
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_outcome_does_not_count_for_an_assignment_with_another(tmp_path, change):
    runner, source = Runner(tmp_path), quick_project(tmp_path / "demo", native=False)
    store, given = runner.store, runner.assign(source, needs=[NEED], under_test=WHEEL, test=STEP)
    outcome = Outcome(state="staged", subject=given.subject, started=now(), finished=now())
    documents.write(store, given.staging + layout.OUTCOME, outcome)
    attempts.store_assignment(store, given)
    assert attempts.outcome_at(store, given.staging) == outcome
    assert attempts.outcome_of(store, given.replace(attempt=2, cores=1)) == outcome

    attempts.store_assignment(store, given.replace(**CHANGES[change](given)))

    assert attempts.outcome_at(store, given.staging) is None
    assert not attempts.is_assigned(store, given.staging, outcome.subject)
