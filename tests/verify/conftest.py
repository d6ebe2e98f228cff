import pytest

from orchestrator.model.accelerator import GpuArch
from orchestrator.model.settings import VerifySettings
from orchestrator.model.target import Target
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.wheel import verify_wheel
from tests.support.wheels import make_wheel


class Verdict:
    """A report, with its findings as sets of rules."""

    def __init__(self, report):
        self.report = report
        self.errors = {each.rule for each in report.findings if each.severity == "error"}
        self.warnings = {each.rule for each in report.findings if each.severity == "warning"}
        self.text = "\n".join(each.message for each in report.findings)
        assert report.ok == (not self.errors)
        assert all(each.found and each.expected and each.fix for each in report.findings)

    def __repr__(self):
        return self.text

    @property
    def clean(self):
        return not self.report.findings

    @property
    def paths(self):
        return [each.path for each in self.report.findings]


@pytest.fixture
def judge_file():
    def judge(path, *, target=None, covers=(), archs="", settings=None, **expected):
        expectations = Expectations(
            target=target and Target.parse(target),
            covers=[Target.parse(each) for each in covers],
            archs=[GpuArch.parse(each) for each in archs.split()],
            settings=settings and VerifySettings(**settings),
            **expected,
        )
        return Verdict(verify_wheel(path, expectations))

    return judge


@pytest.fixture
def judge(tmp_path, judge_file):
    """Make a wheel and judge it. `expect` holds the expectations, as they are typed."""

    def judge(tag="py3-none-any", files=None, expect=None, **wheel):
        return judge_file(make_wheel(tmp_path, tag=tag, files=files, **wheel), **(expect or {}))

    return judge
