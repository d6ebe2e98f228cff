"""Test results, test settings and findings of formats 1 and 2 mean the same after migration."""

import json

from orchestrator.model import settings
from orchestrator.model.attempt import Outcome
from orchestrator.model.finding import causes
from orchestrator.model.target import Target
from orchestrator.store.migrations import fields, wheel_tests
from orchestrator.store.migrations.old_run import OldRun
from tests.support.attempts import resolved

OWN, PASSED, FAILED, UNTRIED = (f"cp3{minor}-manylinux_x86_64-cpu" for minor in range(10, 14))
STAGING = f"state/staging/2026-03-01/core/{OWN}/1/"
WHEEL = {"filename": "core.whl", "sha256": "a" * 64, "size": 1, "key": STAGING + "core.whl"}
TIMES = {"started": "2026-03-01T01:00:00Z", "finished": "2026-03-01T01:01:00Z"}


def migrated(test=None, **outcome):
    job = {"recipe": "core", "target": OWN, "covers": [PASSED, FAILED, UNTRIED]}
    made = {"state": "staged", "wheel": WHEEL, **TIMES, **outcome}
    run = OldRun(
        plan={"jobs": [job | {"settings": {"test": test or {}}}]},
        records={f"core/{OWN}": {"made": made}},
        staged={STAGING + "outcome.json": json.loads(json.dumps(made))}
        | {STAGING + name: {} for name in ("assignment.json", "served.json")},
    )
    wheel_tests.migrate(run)
    fields.of_findings(run)
    assert run.staged == {STAGING + "outcome.json": made}
    return run.plan["jobs"][0]["settings"], Outcome.model_validate(made)


def test_every_kind_of_result_is_kept():
    failure = "import on cp312-manylinux_x86_64 failed: SyntaxError"
    _, made = migrated(
        tested="emulated",
        device_tests="not run",
        further_tests=[{"name": "alma", "result": "passed", "target": OWN, "pool": "local"}],
        steps={"import on cp311-manylinux_x86_64": 0.2},
        warnings=[failure],
    )

    assert (made.tested, made.device_tests) == ("emulated", "not run")
    assert [(test.name, test.result) for test in made.further_tests] == [("alma", "passed")]
    served = [Target.parse(target) for target in (PASSED, FAILED, UNTRIED)]
    assert [made.tested_on(target) for target in served] == ["run", "inspected", "inspected"]
    assert [made.failure_on(target) for target in served] == [None, failure, None]


def test_settings_equal_those_of_the_same_recipe_today():
    also = {"name": "alma", "command": "true", "pool": "far", "timeout": 60.0}
    device = {"device-command": "gpu-test", "device-check": "true", "device-pool": "gpus"}
    recipe = "[test]\n" + "".join(f'{key} = "{value}"\n' for key, value in device.items())
    recipe += "[[test.also]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in also.items())

    stored, _ = migrated({"also": [also], **device})

    assert settings.Settings.model_validate(stored) == resolved(recipe)


def test_findings_keep_their_causes():
    def finding(rule, path, problem, found, fix):
        message = f"{path or 'the wheel'} {problem}: found {found}, expected other. {fix}"
        own = {"path": path, "message": message, "found": found, "fix": fix}
        return {"rule": rule, "severity": "error", **own}

    newer, accept = "needs a newer macOS than the tag says", "Accept it with verify.macos."
    _, made = migrated(
        findings=[
            finding("macos-version", "a.so", newer, "13.1 for arm64", accept),
            finding("macos-version", "b.so", newer, "13.3 for arm64", accept),
            finding("exec-stack", "a.so", "asks for an executable stack", "rwx", "Relink."),
            finding("exec-stack", "", "has more findings of this rule than are listed", "70", ""),
        ]
    )

    assert [(cause.count, cause.answer) for cause in causes(made.findings)] == [
        (2, 'verify.macos = "13.3" (--macos 13.3)'),
        (70, "verify.waive (--waive exec-stack)"),
    ]
