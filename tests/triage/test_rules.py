import re
from importlib import resources
from typing import get_args

import pytest

from orchestrator.errors import ConfigError
from orchestrator.model.finding import FailureKind
from orchestrator.triage.rules import LineRole, LogRule, mistakes
from tests.support.build_logs import diagnosed
from tests.support.tools import ROOT

MANUAL = (ROOT / "docs/diagnosis.md").read_text("utf-8")
EXAMPLE = re.findall(r"```toml\n(\[\[rule\]\].*?)```", MANUAL, re.DOTALL)
ERROR = "a.c:1:1: error: expected ';'\n"


def test_the_built_in_rules_have_no_mistakes():
    files = list(resources.files("orchestrator.triage").joinpath("rulebook").iterdir())
    assert files
    assert [mistake for file in files for mistake in mistakes(file.read_text("utf-8"))] == []


def test_the_manual_names_every_kind_role_and_key():
    for name in (*get_args(FailureKind), *get_args(LineRole), *LogRule.model_fields):
        assert f"`{name}`" in MANUAL


def test_a_sites_rule_outweighs_a_built_in_one():
    diagnosis = diagnosed(f"{ERROR}licence server lic2 is BUSY\n", rules=EXAMPLE)
    assert (diagnosis.kind, diagnosis.transient, diagnosis.line) == ("toolchain", True, 2)
    assert diagnosis.hint.startswith("lic2 has no free seat")


def test_a_site_can_declare_a_line_harmless():
    assert diagnosed(f"tools/probe_avx.c:1:1: error: no\n{ERROR}", rules=EXAMPLE).line == 2


def test_a_site_can_list_items():
    log = "schema check: 2 differences\n  changed: Shape.size\n  changed: area\n\n\nchanged: x\n"
    diagnosis = diagnosed(log, rules=EXAMPLE)
    assert (diagnosis.kind, diagnosis.items) == ("compatibility", ("Shape.size", "area"))


def test_a_rule_needs_only_a_pattern_or_only_words():
    for condition in ("pattern = '^quota \\d+$'", "contains = ['QUOTA 7', 'é(.*']"):
        rule = f"\ufeff[[rule]]\r\nkind = 'runner'\r\n{condition}\r\n"
        diagnosis = diagnosed("one\n03:00:01 quota 7\n", rules=[rule])
        assert (diagnosis.kind, diagnosis.line) == ("runner", 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[[rule]]\nkind = 'compil'\ncontains = 'x'",
            "rule 1: kind: 'compil' is not known; did you mean 'compile'?",
        ),
        (
            "[[rule]]\nkind = 'link'\npatern = 'x'\nname = 'a'",
            "rule 1 (a): unknown key 'patern'; did you mean 'pattern'?",
        ),
        ("[[rule]]\nkind = 'link'\npattern = 'a(b'", "pattern: 'a(b' is not a regular expression"),
        ("[[rule]]\nkind = 'link'\npattern = 'a|'", "matches every line"),
        ("[[rule]]\nkind = 'link'\npattern = '(?P<name>a)'", "names the group 'name'"),
        ("[[rule]]\nkind = 'link'\ncontains = ''", "contains: it is empty"),
        ("[[rule]]\nkind = 'link'\ncontains = true", "contains: input should be a valid string"),
        (
            "[[rule]]\nkind = 'link'\npattern = 'a'\nafter = 'cmake-eror'",
            "did you mean 'cmake-error'?",
        ),
        ("[[rule]]\nkind = 'link'", "give 'contains' or 'pattern'"),
        ("[[rule]]\ncontains = 'x'", "give 'kind', one of compile,"),
        ('[[rule]]\npattern = "\\d"', "write patterns in 'single quotes'"),
        ("[rule]\nkind = 'link'", "in double brackets"),
        ("[[rules]]\nkind = 'link'", "unknown key 'rules'"),
    ],
)
def test_a_mistake_is_named(text, message):
    (mistake,) = mistakes(text)
    assert message in mistake


def test_all_mistakes_are_reported_at_once():
    with pytest.raises(ConfigError, match="3 mistakes"):
        diagnosed("", rules=["[[rule]]\nkind = 'x'\npattern = '('\n[[rule]]\nkind = 'link'"])


def test_a_pattern_that_would_run_for_ever_is_left_out(capsys):
    rule = "[[rule]]\nname = 'slow'\nkind = 'link'\npattern = '^(a|aa)+$'"
    assert diagnosed(f"{'a' * 200}!\n" * 500 + ERROR, rules=[rule]).kind == "compile"
    assert capsys.readouterr().err.count("too slow") == 1
