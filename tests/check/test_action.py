import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.check.local_index import native
from tests.check.test_nightlies import report
from tests.support.tools import ROOT, need

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


#: As it is before the fixtures hide this machine's index.
OWN_ENVIRONMENT = dict(os.environ)


def run_step(folder, place=-1, python_path=sys.executable, environment=os.environ, **inputs):
    """A step of the action, as a runner would start it. Returns its exit code and outputs."""
    step = ACTION["runs"]["steps"][place]
    values = {name: about.get("default", "") for name, about in ACTION["inputs"].items()} | inputs
    given = {f"${{{{ inputs.{name} }}}}": value for name, value in values.items()}
    env = {name: given.get(value, python_path) for name, value in step["env"].items()}
    env |= {"RUNNER_TEMP": str(folder), "GITHUB_OUTPUT": "out", "GITHUB_STEP_SUMMARY": "summary"}
    env["GITHUB_ACTION_PATH"] = str(ROOT)
    Path("out").touch()
    command = [need("bash"), "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(command, env=environment | env, capture_output=True, check=False)
    return done.returncode, dict(n.split("=", 1) for n in Path("out").read_text().splitlines())


@pytest.mark.parametrize(("fail", "expected"), [("true", 1), ("false", 0)])
def test_the_action_reports_blockers(index, tmp_path, fail, expected):
    index.wheel("core", "1", native())
    code, outputs = run_step(
        tmp_path,
        requirements='core >= 1\n\nother; python_version >= "3.13"\n',
        python="3.12, 3.13",
        platform="linux_x86_64\n",
        index=index.url,
        options="--latest --glibc 2.17",
        fail=fail,
    )
    assert (code, outputs["available"], outputs["blockers"]) == (expected, "false", "core other")
    assert len(json.loads(Path(outputs["json-file"]).read_text())["targets"]) == 2
    assert Path("summary").read_text() == Path(outputs["markdown-file"]).read_text()
    assert "glibc 2.17" in Path("summary").read_text()


def test_the_few_packages_that_the_action_installs_are_enough(index, folder_store, tmp_path):
    code, installed = run_step(tmp_path, 1, environment=OWN_ENVIRONMENT)
    assert code == 0
    packages = {path.name for path in Path(installed["python"]).parents[1].glob("lib/*/*/*")}
    assert packages.isdisjoint({"boto3", "uv", "cibuildwheel", "rich", "pip"})
    index.as_json = index.sidecars = False
    index.wheel("dep")
    report(folder_store, state="failed")
    Path("pyproject.toml").write_text('[tool.poetry.dependencies]\ncore = "*"\ndep = "^1"')
    code, outputs = run_step(
        tmp_path,
        python_path=installed["python"],
        python="3.12",
        platform="linux",
        index=f"{folder_store.url}whl/nightly/cpu/\n{index.url}",
        options="--wait 1s --max-age 2d",
    )
    assert (code, outputs["blockers"]) == (1, "core")


def test_the_actions_lock_has_the_versions_that_are_tested():
    def pins(name):
        return set(re.findall(r"^\S+==\S+", (ROOT / name).read_text(), re.MULTILINE))

    assert pins("action.lock") < pins("requirements.lock")


def test_inputs_stay_text_and_an_error_is_not_a_no(tmp_path):
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    text = "$(touch ran)"
    assert run_step(tmp_path, requirements=text, python=text, fail="false") == (2, {})
    assert not Path("ran").exists()


def test_the_example_workflow_passes_actionlint_with_this_action(tmp_path):
    workflow = (ROOT / "deploy/github/wait-for-wheels.yml").read_text()
    (tmp_path / ".git").mkdir()
    (tmp_path / ".github/workflows").mkdir(parents=True)
    local = workflow.replace("your-org/nightwheel@main", "./")
    (tmp_path / ".github/workflows/wait.yml").write_text(local)
    shutil.copy(ROOT / "action.yml", tmp_path)
    done = subprocess.run([need("actionlint")], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "")
