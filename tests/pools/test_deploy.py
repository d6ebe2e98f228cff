"""The shipped units, crontab and compose file, and the manual's examples."""

import re
import shlex
import subprocess
import sys

import pytest
import yaml

from orchestrator.cli.app import load
from orchestrator.config.load import load_config
from tests.support.manual import page
from tests.support.tools import ROOT, need

DEPLOY = ROOT / "deploy"


def read(path):
    return path.read_text(encoding="utf-8")


def assert_is_a_command(name, *arguments):
    """Raises for an unknown flag or a missing one."""
    assert load(name).make_context(name, list(arguments)).params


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


def test_the_manuals_commands_for_other_machines_parse():
    manual = page("pools") + page("github")
    for call in re.findall(r"^nightwheel ([^#\n]+)", manual, re.MULTILINE):
        assert_is_a_command(*shlex.split(call))
