"""The examples and figures in docs/rules.md."""

import re
import tomllib

import pytest

from orchestrator.model.finding import RULES
from orchestrator.model.settings import VerifySettings
from orchestrator.verify import limits
from tests.support.binaries import elf, fatbin
from tests.support.cli import nightwheel
from tests.support.tools import ROOT
from tests.support.wheels import make_wheel

PAGE = (ROOT / "docs" / "rules.md").read_text(encoding="utf-8")
TAG = "cp313-cp313-manylinux_2_28_x86_64"


def example(language):
    (text,) = re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)
    return text


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library = elf(sections={".nv_fatbin": fatbin("sm_80", "sm_90", "compute_90")})
    return make_wheel(tmp_path / "dist", tag=TAG, files={"demo/a.so": library})


def test_the_commands_run(wheel):
    for line in example("console").splitlines():
        assert f"{wheel.name}: ok" in nightwheel(*line.split()[2:]).stdout


def test_a_rejection_is_printed_as_shown(tmp_path):
    library = elf(sections={".nv_fatbin": fatbin("sm_80")})
    make_wheel(tmp_path / "dist", tag=TAG, files={"demo/a.so": library})
    arguments = example("console").splitlines()[-1].split()[2:]

    assert nightwheel(*arguments, cwd=tmp_path, code=1).stdout == example("text")


def test_the_python_example_runs(wheel, capsys):
    exec(example("python"), {})
    assert capsys.readouterr().out == f"{wheel.name} True\n"


def test_the_waiver_waives(judge):
    settings = VerifySettings.model_validate(tomllib.loads(example("toml"))["verify"])
    files = {"demo/vendor/a.so": elf(stack="rwx", runpath="/build")}
    verdict = judge(TAG, files, {"settings": dict(settings)})
    assert (verdict.errors, verdict.warnings) == ({"rpath"}, {"exec-stack"})


def test_every_rule_and_limit_is_listed():
    assert all(f"**`{rule}`**" in PAGE for rule in RULES)
    for figure in (
        f"{limits.MEMBERS:,} members",
        f"{limits.INFLATED_BYTES >> 30} GiB inflated",
        f"depth of {limits.FOLDER_DEPTH},",
        f"{limits.TAGS:,} tags",
        f"{limits.DOCUMENT_BYTES >> 20} MiB for",
        f"{limits.LIST_ENTRIES:,} entries",
        f"At most {limits.FINDINGS} errors",
    ):
        assert figure in PAGE
