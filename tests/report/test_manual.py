"""docs/dashboard.md says what the program does."""

import json
import re
import shlex

import pytest

from orchestrator.cli.app import load
from orchestrator.config.load import load_site
from tests.report.nights import LINUX, day, failed, finish, night
from tests.support.tools import ROOT

MANUAL = (ROOT / "docs" / "dashboard.md").read_text(encoding="utf-8")


def test_the_site_file_examples_load(tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    (tmp_path / "nightwheel.toml").write_text("\n".join(reversed(examples)))
    site = load_site(tmp_path)
    assert (site.dashboard.public_logs, len(site.alerts.urls)) == (True, 2)


@pytest.mark.parametrize("flags", re.findall(r"\$ nightwheel status (.*)", MANUAL))
def test_the_commands_flags_exist(flags):
    assert load("status").make_context("status", shlex.split(flags)).args == []


def test_every_json_key_is_described(folder_store):
    finish(folder_store, night(day(1), {LINUX: failed()}))
    tonight = json.loads(folder_store.get("status/night.json").data)
    project = json.loads(folder_store.get("status/projects/core.json").data)
    keys = {*tonight, *tonight["jobs"][0], *tonight["groups"][0], *project, *project["targets"][0]}
    assert keys - set(re.findall(r"`(\w+)`", MANUAL)) == set()
