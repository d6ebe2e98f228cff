"""Code asks a run's purpose for a behaviour, and never tests which purpose it is."""

import ast
import re
from dataclasses import fields
from datetime import date

import pytest

from orchestrator.model.purposes import PURPOSES, Purpose
from orchestrator.model.run_id import RunId
from tests.support.tools import ROOT

SOURCE = ROOT / "orchestrator"
#: What tells one purpose from another, as the end of an expression.
IDENTITY = re.compile(r"(^|[._])purpose(\.(name|noun|first_serial|profile|channel))?$")
#: What only one kind of run has. It may be read, but its absence may not steer.
PAYLOAD = re.compile(r"(^|[._])plan\.(release|commit)$")
#: A listing of the runs of one purpose has to compare.
ALLOWED = {"store/runs.py": ["purpose in (None, run.purpose)"]}


def offences(code):
    """The expressions that compare a purpose, look one up, or ask whether a plan is a release."""
    found = []
    for node in ast.walk(ast.parse(code)):
        compared, asked = [], []
        match node:
            case ast.Compare(left=left, comparators=[ast.Constant(value=None)]):
                asked = [left]
            case ast.Compare():
                compared = [node.left, *node.comparators]
            case ast.Subscript(slice=one) | ast.Match(subject=one):
                compared = [one]
            case ast.If(test=one) | ast.IfExp(test=one) | ast.UnaryOp(operand=one):
                asked = [one]
            case ast.BoolOp():
                asked = node.values
        if any(IDENTITY.search(ast.unparse(each)) for each in compared) or any(
            PAYLOAD.search(ast.unparse(each)) for each in asked
        ):
            found.append(ast.unparse(node))
    return found


def test_no_caller_tests_which_purpose_a_run_has():
    found = {
        path.relative_to(SOURCE).as_posix(): tests
        for path in SOURCE.rglob("*.py")
        if (tests := offences(path.read_text(encoding="utf-8")))
    }
    assert found == ALLOWED


@pytest.mark.parametrize(
    "code",
    [
        "run.purpose is RELEASE",
        "run.purpose.name == 'commit'",
        "{NIGHTLY: 1}[run.purpose]",
        "a and not night.plan.release",
        "self._plan.commit is not None",
    ],
)
def test_such_a_test_is_found(code):
    assert offences(code)


def test_every_behaviour_is_asked_for_and_differs_between_purposes():
    code = "".join(path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py"))
    for name in (field.name for field in fields(Purpose)):
        assert re.search(rf"purpose\.{name}\b", code), name
        assert len({getattr(purpose, name) for purpose in PURPOSES}) > 1, name


@pytest.mark.parametrize("purpose", PURPOSES, ids=lambda purpose: purpose.name)
def test_a_runs_id_tells_its_purpose(purpose):
    assert RunId.parse(str(RunId.first(date(2026, 3, 1), purpose))).purpose is purpose
