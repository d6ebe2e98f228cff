"""The shipped workflows, units, crontab and compose file, and the manual's examples."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from orchestrator.cli.app import load
from orchestrator.config.load import load_config, load_site
from tests.support.nights import posix_only
from tests.support.projects import write_files
from tests.support.roles import template
from tests.support.tools import ROOT, need

DEPLOY = ROOT / "deploy"


def read(path):
    return path.read_text(encoding="utf-8")


def assert_is_a_command(name, *arguments):
    """Raises for an unknown flag or a missing one."""
    assert load(name).make_context(name, list(arguments)).params


def test_the_workflows_pass_actionlint(tmp_path):
    workflows = shutil.copytree(DEPLOY / "github", tmp_path / ".github/workflows")
    shutil.copytree(ROOT / ".github/workflows", workflows, dirs_exist_ok=True)
    (tmp_path / ".git").mkdir()
    # GitHub has had this key since May 2026, and actionlint 1.7 does not know it.
    newer = 'unexpected key "queue" for "concurrency" section'
    command = [need("actionlint"), "-ignore", newer, *workflows.glob("*.yml")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["nightly.yml", "nightly-stage.yml", "nightly-setup/action.yml"])
def test_no_expression_is_spliced_into_a_script(name):
    document = yaml.safe_load(read(DEPLOY / "github" / name))
    jobs = document["jobs"].values() if "jobs" in document else [document["runs"]]
    scripts = [step["run"] for job in jobs for step in job.get("steps", ()) if "run" in step]
    assert scripts
    assert not [script for script in scripts if "${{" in script]


def test_credentials_outlast_the_longest_build():
    build = yaml.safe_load(read(DEPLOY / "github/nightly-stage.yml"))["jobs"]["build"]
    role = yaml.safe_load(read(DEPLOY / "github/nightly-setup/action.yml"))["runs"]["steps"][-1]
    granted = template()["Parameters"]["SessionSeconds"]
    assert build["timeout-minutes"] == 6 * 60
    assert 6 * 3600 <= role["with"]["role-duration-seconds"] <= granted["MinValue"]
    assert granted["MinValue"] <= granted["Default"]


def test_a_waiting_night_or_rebuild_is_not_dropped_for_a_later_one():
    concurrency = yaml.safe_load(read(DEPLOY / "github/nightly.yml"))["concurrency"]
    assert concurrency == {"group": "nightly", "queue": "max"}


@posix_only
@pytest.mark.parametrize("name", ["nightly.yml", "wait-for-wheels.yml"])
def test_a_scheduled_workflow_enables_itself_under_any_file_name(name):
    job = yaml.safe_load(read(DEPLOY / "github" / name))["jobs"]["stay-enabled"]
    variables = {
        "GITHUB_REPOSITORY": "example/kernels",
        "GITHUB_WORKFLOW_REF": "example/kernels/.github/workflows/renamed.yml@refs/heads/a/b",
    }
    script = f'gh() {{ echo "$@"; }}\n{job["steps"][0]["run"]}'
    called = subprocess.check_output([need("bash"), "-ec", script], env=variables, text=True)

    assert called == "api --method PUT repos/example/kernels/actions/workflows/renamed.yml/enable\n"
    assert job["permissions"] == {"actions": "write"}


def test_every_stage_of_the_workflow_is_wired_up():
    jobs = yaml.safe_load(read(DEPLOY / "github/nightly.yml"))["jobs"]
    count = int(jobs["plan"]["steps"][-1]["env"]["STAGES"])
    order = ["plan", *(f"stage-{number + 1}" for number in range(count)), "publish"]
    assert list(jobs) == [*order, "promote", "stay-enabled"]
    for place, name in enumerate(order[1:], 1):
        assert jobs[name]["needs"] == order[:place]
        assert "!cancelled()" in jobs[name]["if"]
    for name in order[1:-1]:
        assert f"outputs.{name} " in jobs["plan"]["outputs"][name]
        assert f"outputs.{name} != ''" in jobs[name]["if"]
        assert f"outputs.{name})" in jobs[name]["strategy"]["matrix"]["jobs"]


@pytest.mark.skipif(sys.platform != "linux", reason="systemd")
def test_the_units_pass_systemd_analyze(tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():
        text = read(unit).replace("/opt/nightwheel/bin/nightwheel", sys.executable)
        (tmp_path / unit.name).write_text(text, encoding="utf-8")
    command = [need("systemd-analyze"), "verify", "--man=no", *tmp_path.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "nightwheel" not in done.stderr


@pytest.mark.parametrize(
    "name", ["crontab", "systemd/nightwheel.service", "systemd/nightwheel-worker@.service"]
)
def test_cron_and_systemd_call_real_commands(name):
    calls = re.findall(r"/bin/nightwheel (.+?)(?: 2?>|$)", read(DEPLOY / name), re.MULTILINE)
    assert calls
    for call in calls:
        assert_is_a_command(*shlex.split(call))


def test_the_trial_fleet_calls_real_commands_for_its_pool():
    services = yaml.safe_load(read(DEPLOY / "trial/compose.yaml"))["services"]
    for name in ("worker", "index", "coordinator"):
        assert_is_a_command(*services[name]["command"])
    pools = load_config(DEPLOY / "trial/recipes").site.pools
    assert pools[services["worker"]["command"][2]].engine == "temporal"
    for line in re.findall(r"^COPY (.+) \S+$", read(DEPLOY / "trial/Dockerfile"), re.MULTILINE):
        assert all((ROOT / name).exists() for name in line.split())


def test_the_examples_of_the_manual_load(tmp_path):
    manual = read(ROOT / "docs/pools.md")
    examples = re.findall(r"```toml\n# recipes/(\S+)\n(.*?)```", manual, re.DOTALL)
    for name, text in examples:
        if name == "nightwheel.toml":
            assert load_site(write_files(tmp_path, {name: text})).pools
        else:
            assert load_config(write_files(tmp_path, {name: text})).recipes
    assert len(examples) == manual.count("```toml")
    for call in re.findall(r"^nightwheel ([^#\n]+)", manual, re.MULTILINE):
        assert_is_a_command(*shlex.split(call))
