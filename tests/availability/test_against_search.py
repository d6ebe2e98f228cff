"""On small random indexes, the verdict is that of trying every combination."""

import itertools
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from orchestrator.availability.api import Question, check
from tests.availability.local_index import native, versions
from tests.support.wheels import make_wheel

NAMES = "abcd"
bounds = st.sampled_from(["", "", "<2", ">=2", "==2", "==3", "<3"])
requirement = st.builds(str.__add__, st.sampled_from(NAMES), bounds)
release = st.tuples(st.sampled_from([True, True, False]), st.lists(requirement, max_size=2))
worlds = st.fixed_dictionaries({name: st.lists(release, min_size=2, max_size=3) for name in NAMES})


def installs(world, roots, chosen):
    needs = [*roots, *(need for n, v in chosen.items() for need in world[n][int(v) - 1][1])]
    return all(world[name][int(version) - 1][0] for name, version in chosen.items()) and all(
        need.name in chosen and chosen[need.name] in need.specifier
        for need in map(Requirement, needs)
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(world=worlds, roots=st.lists(requirement, min_size=1, max_size=3))
def test_yes_exactly_when_some_combination_installs(tmp_path, monkeypatch, world, roots):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    for name, releases in world.items():
        for version, (fits, needs) in enumerate(releases, 1):
            make_wheel(folder, name, str(version), native("cp312" if fits else "cp39"), {}, needs)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    question = Question(requirements=roots, pythons=["3.12"], platforms=["linux_x86_64"])
    [target] = check(question).targets

    every = itertools.product(*(range(len(world[name]) + 1) for name in NAMES))
    sets = ({n: str(v) for n, v in zip(NAMES, picks, strict=True) if v} for picks in every)
    assert target.available == any(installs(world, roots, chosen) for chosen in sets)
    assert not target.available or installs(world, roots, versions(target))
    assert all(package.reason for package in target.packages if package.state != "ok")
