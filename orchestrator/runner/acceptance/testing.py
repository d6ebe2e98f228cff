"""Run test steps: install a wheel in a clean environment, load it and run commands."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator.model.attempt import TestResult, project_in
from orchestrator.model.settings import TestStep
from orchestrator.runner import failures
from orchestrator.runner.acceptance import loading
from orchestrator.runner.acceptance.contents import Contents
from orchestrator.runner.fetch import InputWheel, beside
from orchestrator.runner.places.base import Place
from orchestrator.runner.places.venv import Venv, pinned
from orchestrator.runner.workbench import SCRIPTS, StopError, Workbench
from orchestrator.system.shell import tools_of

#: A driver's own tool, and what it prints for a device.
_PROBES = {
    "cuda": (["nvidia-smi", "-L"], r"^GPU \d"),
    "rocm": (["rocminfo"], r"Name:\s+gfx"),
    "xpu": (["xpu-smi", "discovery"], r"Device Name"),
}
_WINDOWS_PROBES = _PROBES | {"rocm": (["hipInfo"], r"^device#\s+\d")}


def run_tests(
    bench: Workbench,
    find_place: Callable[[], Place | None],
    wheel: Path,
    inputs: Sequence[InputWheel],
    steps: Sequence[TestStep] = (),
) -> None:
    """Run the steps, or the assignment's, in one clean environment, and note the result of each.

    Every test of a wheel comes through here. The first that fails raises StopError.
    """
    steps = steps or bench.assignment.test_steps
    # A device pool's result comes later, and until then the job's device tests have not run.
    later = () if bench.assignment.test else bench.settings.test.also
    for step in (*steps, *(step for step in later if step.kind == "device")):
        bench.notes.note_test(TestResult.of(step, bench.job.target))
    with bench.step("install"):
        place, contents = find_place(), [*map(Contents, (wheel, *beside(bench, wheel)))]
        if not steps[0].is_separate:
            with _noting_failure(bench, TestResult.of(steps[0], bench.job.target)):
                for each in contents:
                    loading.compile_all(bench, place, each)
        steps = [step for step in steps if _can_run(bench, place, step)]
        if not place or not steps:
            return
        environment = _TestEnvironment(place, contents, inputs)
        with _noting_failure(bench, TestResult.of(steps[0], bench.job.target)):
            environment.install(steps)
    for step in steps:
        environment.run(step)


def _can_run(bench: Workbench, place: Place | None, step: TestStep) -> bool:
    """Whether a step can run in the place. Raises StopError for a separate one that cannot."""
    target = bench.job.target
    if not place:
        if step.is_separate:
            raise StopError(
                f"this runner cannot run a wheel for {target.platform}; "
                "give the test a `pool` that can, or narrow its `select`",
                "toolchain",
                "unroutable",
            )
        if step.kind == "own":
            bench.notes.note_test(TestResult.of(step, target).replace(tested="inspected"))
            bench.log.say("the wheel cannot run on this machine, so it was only inspected")
        return False
    if step.kind != "device":
        return True
    if not bench.job.is_for_device:
        return False
    if _has_device(place, step):
        return True
    if step.is_separate:
        raise StopError(
            f"pool '{step.pool}' is to run device tests, but this runner has no device for "
            f"{target.variant}; check its driver and, for a container, the pool's `container-args`",
            "toolchain",
        )
    bench.log.say("device tests are not run: there is no device here")
    return False


@contextmanager
def _noting_failure(bench: Workbench, result: TestResult) -> Iterator[None]:
    """Note the step as failed, with the cause, if what runs inside fails."""
    try:
        yield
    except StopError as stop:
        if stop.state == "failed":
            bench.notes.note_test(
                result.replace(result="failed", reason=failures.cause(bench, stop))
            )
        raise


class _TestEnvironment:
    """The clean environment in which the wheels of one build are installed and tested."""

    def __init__(
        self, place: Place, contents: Sequence[Contents], inputs: Sequence[InputWheel]
    ) -> None:
        self._place, self._bench = place, place.bench
        self._wheel, self._contents, self._inputs = contents[0].wheel, contents, inputs
        self._venv = Venv(place, "test-env", inputs)
        # In the source folder, `import` would find the source and not the wheel.
        self._folder = place.scratch / "test"

    def install(self, steps: Sequence[TestStep]) -> None:
        for_commands = any(step.command for step in steps)
        wanted = (self._place.text(text) for step in steps for text in self._requirements(step))
        names = [self._bench.job.project, *(project_in(c.wheel.name) for c in self._contents[1:])]
        urls = (self._place.url_of(contents.wheel) for contents in self._contents)
        files = [f"{name} @ {url}" for name, url in zip(names, urls, strict=True)]
        requirements = pinned(self._bench, wanted, self._inputs)
        self._venv.create(requirements, with_pip=for_commands, files=files)
        if for_commands:
            script = self._place.bring(SCRIPTS / "prefer_wheel.py")
            modules = [name for contents in self._contents for name in contents.top_level]
            self._venv.run([str(self._venv.python), "-I", str(script), *modules], self._folder)

    def _requirements(self, step: TestStep) -> list[str]:
        if not step.command:
            return []
        named = self._bench.settings.test.requires if step.requires is None else step.requires
        return [*named, *tools_of(step.command)]

    def run(self, step: TestStep) -> None:
        bench, start = self._bench, time.monotonic()
        result = TestResult.of(step, bench.job.target).replace(tested=self._place.tested)
        loaded = False
        with _noting_failure(bench, result):
            for contents in self._contents:
                if targets := loading.targets_of(bench, step, contents):
                    with bench.step("import"):
                        loaded |= loading.load(
                            self._venv, self._folder, targets, contents, self._inputs
                        )
            if step.command:
                with bench.step("device-test" if step.kind == "device" else "test"):
                    wheel = self._place.bring(self._wheel)
                    self._venv.run(self._place.command(step.command, wheel=wheel), self._folder)
        if not loaded and not step.command:
            result = result.replace(tested="inspected")
        result = result.replace(result="passed", seconds=round(time.monotonic() - start, 1))
        bench.notes.note_test(result)
        if step.is_separate:
            bench.log.say(result.sentence)


def _has_device(place: Place, step: TestStep) -> bool:
    job = place.bench.job
    if own := step.device_check:
        return place.run(place.command(own), check=False).ok
    variant = job.target.variant
    for name, (command, sign) in (_WINDOWS_PROBES if place.windows else _PROBES).items():
        if not job.accelerated or name == (variant.toolkit or variant.accelerator.name):
            answer = place.run(command, capture=True, check=False)
            if answer.ok and re.search(sign, answer.stdout, re.MULTILINE):
                return True
    return False
