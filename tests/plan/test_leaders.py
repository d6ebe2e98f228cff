"""Who leads and who follows, from what last night's outcomes say."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.model.attempt import Outcome
from orchestrator.model.job import Job
from orchestrator.model.settings import Settings
from orchestrator.model.site import PoolSettings
from orchestrator.model.target import Target
from orchestrator.plan.leaders import Outlook

START = datetime(2026, 3, 1, tzinfo=UTC)


def group(recipe, *, shared, seconds=600, pythons=6, variant="cpu"):
    """Jobs that all began at once, with `shared` per cent of their compilations in common."""
    for minor in range(9, 9 + pythons):
        target = Target.parse(f"cp3{minor}-manylinux_x86_64-{variant}")
        job = Job(recipe=recipe, project=recipe, version="1", target=target, settings=Settings())
        yield (
            job,
            Outcome(
                state="staged",
                started=START,
                finished=START + timedelta(seconds=seconds),
                steps={"build": seconds},
                compilations={"core": shared, f"own{minor}": 100 - shared},
            ),
        )


def followers(*groups, slots=None):
    past = {job.id: made for each in groups for job, made in each}
    jobs = [job for each in groups for job, _ in each]
    outlook = Outlook(jobs, dict.fromkeys(past, ()), past, {"p": PoolSettings(slots=slots)})
    return outlook.leaders()


@pytest.mark.parametrize(
    ("shared", "slots", "count"), [(95, None, 5), (70, None, 0), (70, 1, 5), (95, 2, 5), (5, 1, 0)]
)
def test_pythons_follow_if_they_share_enough_and_the_night_is_no_longer(shared, slots, count):
    found = followers([*group("core", shared=shared)], slots=slots)

    assert list(found.values()) == ["core/cp39-manylinux_x86_64-cpu"] * count


def test_a_short_recipe_follows_in_the_shadow_of_a_long_one_that_does_not():
    found = followers([*group("long", shared=60, seconds=3000)], [*group("short", shared=60)])

    assert [job.partition("/")[0] for job in found] == ["short"] * 5


def test_each_variant_has_a_leader_and_scarce_slots_make_that_the_shorter_night():
    variants = [[*group("core", shared=60, variant=name)] for name in ("cpu", "cu129", "cu130")]

    found = followers(*variants, slots=3)

    assert len(found) == 15
    assert all(job.rpartition("-")[2] == led.rpartition("-")[2] for job, led in found.items())
