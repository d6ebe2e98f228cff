"""On small random indexes, the verdict and the blockers are those of trying every combination."""

import itertools
import os
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from orchestrator.check import api
from orchestrator.check.api import Question, check
from orchestrator.check.solver.resolve import resolve
from tests.check.local_index import native, versions
from tests.support.wheels import make_wheel

NAMES = "abcd"
EXAMPLES = int(os.environ.get("SEARCH_EXAMPLES", 150))
parsed = cache(Requirement)
bounds = st.sampled_from(["", "", "<2", ">=2", "==2", "==3", "<3"])
requirement = st.builds(str.__add__, st.sampled_from(NAMES), bounds)
release = st.tuples(st.sampled_from([True, True, False]), st.lists(requirement, max_size=2))
worlds = st.fixed_dictionaries({name: st.lists(release, min_size=2, max_size=3) for name in NAMES})


def combinations(world):
    every = itertools.product(*(range(len(world[name]) + 1) for name in NAMES))
    return [{n: v for n, v in zip(NAMES, picks, strict=True) if v} for picks in every]


def installs(world, roots, chosen, no_wheel=(), waived=()):
    """`no_wheel` are (name, version) that need none. A `waived` name meets any need."""
    chosen = {name: int(version) for name, version in chosen.items() if name not in waived}
    needs = [*roots, *(need for n, v in chosen.items() for need in world[n][v - 1][1])]
    return all(world[n][v - 1][0] or (n, v) in no_wheel for n, v in chosen.items()) and all(
        need.name in waived or (need.name in chosen and str(chosen[need.name]) in need.specifier)
        for need in map(parsed, needs)
    )


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Returns the answer, and what the resolver found first, before any pin was raised."""

    def ask(world, roots):
        folder, found = Path(tempfile.mkdtemp(dir=tmp_path)), []
        for name, releases in world.items():
            for version, (fits, needs) in enumerate(releases, 1):
                tag = native("cp312" if fits else "cp39")
                make_wheel(folder, name, str(version), tag, {}, needs)
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setattr(api, "resolve", lambda f: found.append(resolve(f)) or found[-1])
        machine = {"pythons": "3.12", "platforms": "linux_x86_64"}
        [target] = check(Question(requirements=roots, find_links=str(folder), **machine)).targets
        return target, found[0].solution

    return ask


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=EXAMPLES)
@given(world=worlds, roots=st.lists(requirement, min_size=1, max_size=3))
def test_the_verdict_the_blockers_and_the_pins_are_those_of_brute_force(ask, world, roots):
    target, solution = ask(world, roots)
    every = combinations(world)
    assert target.available == any(installs(world, roots, chosen) for chosen in every)
    assert not target.available or installs(world, roots, versions(target))
    assert all(package.reason for package in target.packages if package.state != "ok")
    assert bool(target.blockers) != target.available

    explained = {
        n: pick.release.version.major for n, pick in solution.picks.items() if pick.release
    }

    def excusing(names):
        no_wheel = [(name, explained[name]) for name in names if name in explained]
        return no_wheel, [name for name in names if name not in explained]

    # Nothing else blocks.
    assert installs(world, roots, explained, *excusing(target.blockers))

    # Nothing avoids a blocker, but for going back on a package that installs in no version.
    def is_hopeless(name):
        needs = [str(need) for need in solution.needs[name]]
        bounds = list(map(parsed, roots))
        return not any(
            installs(world, needs, chosen)
            for chosen in every
            if all(str(chosen[b.name]) in b.specifier for b in bounds if b.name in chosen)
        )

    held = {name: version for name, version in explained.items() if is_hopeless(name)}
    for blocker in target.blockers:
        others = excusing(set(target.blockers) - {blocker})
        staying = (chosen for chosen in every if held.items() <= chosen.items())
        assert not any(installs(world, roots, chosen, *others) for chosen in staying), blocker

    # Following the advice, where it promises a yes, gives one.
    actions = {package.action for package in target.packages if package.state == "blocked"}
    if actions == {"raise-pin"} and not target.blockers_after_pins:
        raised = {pin.name: f"{pin.name}=={pin.version}" for pin in target.pins}
        new_roots = [raised.get(parsed(root).name, root) for root in roots]
        assert any(installs(world, new_roots, chosen) for chosen in every)
