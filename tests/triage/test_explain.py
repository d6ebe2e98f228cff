import gzip
import json
import re
import subprocess

import pytest

from tests.support.build_logs import FOLDER
from tests.support.cli import COMMAND, nightwheel, nightwheel_json
from tests.support.tools import ROOT

RULE = "[[rule]]\nkind = 'runner'\ncontains = 'rack is hot'\nhint = 'Cool it.'\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "build.log").write_text("one\nthe rack is hot\n")
    return tmp_path


def test_the_manual_shows_what_is_printed(tmp_path):
    manual = (ROOT / "docs/diagnosis.md").read_text("utf-8")
    shown = re.search(r"\$ nightwheel explain build.log\n(.*?)```", manual, re.DOTALL)[1]
    assert nightwheel("explain", FOLDER / "logs/gold.log", cwd=tmp_path).stdout == shown


def test_json_from_standard_input(tmp_path):
    packed = gzip.compress((FOLDER / "logs/pytest-collection.log").read_bytes())
    command = [*COMMAND, "explain", "-", "--json"]
    done = subprocess.run(command, input=packed, capture_output=True, cwd=tmp_path, check=True)
    answer = json.loads(done.stdout)
    assert {"kind", "transient", "line", "excerpt", "hint"} <= set(answer)
    assert (answer["kind"], answer["transient"], answer["items"]) == ("test", False, ["test_c.py"])


def test_an_unknown_failure_is_an_answer_too(folder):
    assert nightwheel("explain", "build.log", cwd=folder).stdout.startswith("unknown, no cause")


def test_rules_come_from_the_flag(folder):
    (folder / "own.toml").write_text(RULE)
    answer = nightwheel_json("explain", "build.log", "--rules", "own.toml", cwd=folder)
    assert (answer["kind"], answer["line"], answer["hint"]) == ("runner", 2, "Cool it.")


def test_rules_come_from_the_site_file(folder):
    (folder / "recipes/triage").mkdir(parents=True)
    (folder / "recipes/triage/rules.toml").write_text(RULE)
    (folder / "recipes/nightwheel.toml").write_text('triage-rules = "triage/rules.toml"\n')
    assert nightwheel_json("explain", "build.log", cwd=folder)["kind"] == "runner"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.log"], "cannot read the log 'absent.log'"),
        (["."], "cannot read the log '.'"),
        (["build.log", "--rules", "absent.toml"], "--rules: cannot read 'absent.toml'"),
        (["build.log", "--rules", "build.log"], "build.log: not valid TOML"),
    ],
)
def test_wrong_usage_names_the_cause(folder, arguments, message):
    assert message in nightwheel("explain", *arguments, cwd=folder, code=2).stderr
