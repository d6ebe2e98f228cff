"""Install and import an abi3 or pure wheel on the other Pythons that it serves."""

from pathlib import Path

from orchestrator.model.attempt import Assignment, ServedJobs, served_step
from orchestrator.model.target import Platform
from orchestrator.runner import testing
from orchestrator.runner.inputs import fetch_needs
from orchestrator.runner.place import ThisMachine
from orchestrator.runner.upstreams import fetch_upstreams
from orchestrator.runner.workbench import StopError, Workbench
from orchestrator.store import documents, layout
from orchestrator.store.base import Store
from orchestrator.system.interpreters import find_interpreters
from orchestrator.triage.diagnose import diagnose


def read_served(store: Store, bench: Workbench) -> list[Assignment]:
    """The served jobs that this machine has a Python for."""
    key = bench.assignment.staging + layout.SERVED
    served = documents.read(store, key, ServedJobs) if bench.job.covers else None
    return [each for each in served.assignments if _can_run(bench, each)] if served else []


def try_served(store: Store, bench: Workbench, wheel: Path, served: list[Assignment]) -> None:
    """Import the wheel on the Python of each served job.

    A required target that fails stops the attempt, and any other is noted in a warning.
    """
    for assignment in served:
        step = served_step(assignment.job.target)
        try:
            with bench.step(step):
                _try(store, bench, assignment, wheel)
        except StopError as stop:
            del bench.notes.steps[step]
            if stop.state != "failed" or stop.kind == "timeout":
                raise
            cause = diagnose(bench.journal.path, step="import").cause or stop.reason
            if not _is_a_fair_test(store, bench, wheel):
                bench.journal.say(
                    "the wheel cannot run outside its container, so that does not count"
                )
                return
            if assignment.job.required:
                raise StopError(f"{step} failed: {cause}", stop.kind or "compatibility") from None
            bench.warn(f"{step} failed: {cause}")
        else:
            if not testing.modules_to_import(bench, wheel):
                del bench.notes.steps[step]


def _can_run(bench: Workbench, assignment: Assignment) -> bool:
    target = assignment.job.target
    here = target.platform == Platform.host()
    return here and target.python in find_interpreters(bench.pool.interpreters)


def _is_a_fair_test(store: Store, bench: Workbench, wheel: Path) -> bool:
    """Whether a failed import on this machine counts against the wheel.

    A wheel from a container may need what only its image has. Then its own Python fails too.
    """
    if bench.settings.build.builder == "host":
        return True
    try:
        if _can_run(bench, bench.assignment):
            _try(store, bench, bench.assignment, wheel)
            return True
    except StopError:
        bench.check()
    return False


def _try(store: Store, bench: Workbench, assignment: Assignment, wheel: Path) -> None:
    job = assignment.job
    only_imports = job.settings.test.replace(command=None, device_command=None)
    job = job.replace(settings=job.settings.replace(test=only_imports))
    other = bench.beside(assignment.replace(job=job))
    python = find_interpreters(bench.pool.interpreters)[job.target.python]
    inputs = [*fetch_needs(store, other), *fetch_upstreams(other)]
    testing.run_tests(other, lambda: ThisMachine(other, python), wheel, inputs)
