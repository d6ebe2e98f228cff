"""300 jobs through Temporal and MinIO, beside the same jobs in a local pool.

The builder is trivial, so this is the cost of handing out, following and publishing a job.
`python -m benchmarks.fleet 30` tries a smaller night.
"""

import json
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.measure import call, figure, seconds
from tests.support.fleet import running_temporal, running_worker
from tests.support.projects import quick_project, write_files
from tests.support.servers import aws_environment, public_bucket, running_minio

NIGHTWHEEL = [sys.executable, "-m", "benchmarks.trivial_runner"]
PYTHONS = ["3.10", "3.11", "3.12", "3.13", "3.14"]
PLATFORMS = ["manylinux_x86_64", "manylinux_aarch64", "musllinux_x86_64"]
WORKERS, SLOTS = 2, 4


def write_recipes(folder: Path, count: int, site: str) -> Path:
    matrix = (
        f"[defaults.matrix]\npython = {json.dumps(PYTHONS)}\nplatform = {json.dumps(PLATFORMS)}"
    )
    files = {"nightwheel.toml": f"{site}\n{matrix}"}
    for name in (f"p{number}" for number in range(count)):
        quick_project(folder / name, name)
        files[f"{name}.toml"] = f'source.path = "{name}"'
    return write_files(folder, files)


def night(recipes: Path, store: str, jobs: int) -> float:
    """The seconds from a frozen night to a published one."""
    run = [*NIGHTWHEEL, "run", "--date", "2026-03-01", "--recipes", recipes, "--store", store]
    call(*run, "--plan-only")
    took = seconds(lambda: call(*run))
    ended = [(job["state"], job["attempts"]) for job in json.loads(call(*run, "--json"))["jobs"]]
    assert ended == [("published", 1)] * jobs, ended
    return took


def main(wanted: int = 300) -> None:
    count = max(1, wanted // (len(PYTHONS) * len(PLATFORMS)))
    jobs = count * len(PYTHONS) * len(PLATFORMS)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        minio = stack.enter_context(running_minio(folder / "minio"))
        os.environ.update(aws_environment(minio))
        recipes = write_recipes(folder / "local", count, f"[pools.farm]\nslots = {WORKERS * SLOTS}")
        local = night(recipes, public_bucket(minio), jobs)

        os.environ.update(stack.enter_context(running_temporal(folder / "temporal")).environment)
        recipes = write_recipes(folder / "fleet", count, '[pools.farm]\nengine = "temporal"')
        store = public_bucket(minio)
        for _ in range(WORKERS):
            flags = ["--recipes", recipes, "--store", store]
            stack.enter_context(running_worker("farm", *flags, slots=SLOTS, command=NIGHTWHEEL))
        remote = night(recipes, store, jobs)

    detail = f"{remote:.1f}s with {WORKERS} workers; {local:.1f}s in a local pool"
    figure(f"{jobs} jobs through Temporal, over a local pool's time", remote / local, detail=detail)
    figure("Jobs built and published through Temporal", jobs / remote, "/s")
    figure("What Temporal adds to a job", (remote - local) / jobs * 1000, "ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
