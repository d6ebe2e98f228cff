"""What earlier nights tell of a job: how long it takes, and how large its wheel is."""

from collections import defaultdict
from statistics import median

from orchestrator.model.attempt import Outcome
from orchestrator.model.job import Job
from orchestrator.night.scheduling.graph import Graph
from orchestrator.plan.past import Past


def last_good(past: Past, job: Job) -> Outcome | None:
    night = past.last_night(job.recipe)
    record = night.records.get(job.id) if night else None
    return record.made if record else None


def expected_seconds(past: Past, graph: Graph) -> dict[str, float]:
    """A job without a past takes as long as its recipe's others; failing that, as any job."""
    serving = [graph.jobs[job_id] for job_id in graph.needs]
    known = {job.id: made.seconds for job in serving if (made := last_good(past, job))}
    by_recipe: dict[str, list[float]] = defaultdict(list)
    for job_id, seconds in known.items():
        by_recipe[graph.jobs[job_id].recipe].append(seconds)
    typical = {recipe: median(times) for recipe, times in by_recipe.items()}
    otherwise = median(known.values()) if known else 1.0
    return {job.id: known.get(job.id, typical.get(job.recipe, otherwise)) for job in serving}
