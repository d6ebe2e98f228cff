"""The matrix and the scheduler at 500 and 5,000 jobs, and the order of a PyTorch-sized night."""

import random
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from datetime import date
from pathlib import Path

from benchmarks.measure import NIGHTWHEEL, call, figure, peak_megabytes, seconds
from orchestrator.config.load import load_config
from orchestrator.model.run_id import RunId
from orchestrator.model.site import pool_name
from orchestrator.plan.matrix import expand
from orchestrator.store.location import open_store
from orchestrator.store.runs import read_run
from tests.support.projects import write_files

ROOT = Path(__file__).parents[1]
#: 100 targets for each recipe.
AXES = """
store = "../store"
pools.local.slots = 8
[defaults.matrix]
python = ["3.11", "3.12", "3.13", "3.14", "3.15"]
platform = ["manylinux_x86_64", "manylinux_aarch64", "musllinux_x86_64", "win_amd64", "win_arm64"]
accelerator = ["cpu", "xpu", "npu", "tpu"]
"""
#: Slots, and the hours that torch takes there. Its dependents take a tenth of that.
FLEET = {
    "rocm": ("*-rocm*", 8, 7.0),
    "windows": ("*-win_*", 12, 4.0),
    "cuda": ("*-cu*", 24, 3.0),
    "mac": ("*-macosx_*", 3, 1.0),
    "plain": ("*", 8, 1.5),
}
SECONDS_PER_HOUR = 4


def source(name: str) -> str:
    return f'source = {{ path = "../source", project = "{name}", version = "1.0" }}\n'


def pytorch_recipe(name: str) -> str:
    waiver = 'verify.waive = [{ rule = "gpu", reason = "a stand-in has no kernels" }]\n'
    return 'needs = "torch"\n' * (name != "torch") + source(name) + waiver


def recipes_of(folder: Path, jobs: int) -> Path:
    """Every fifth recipe is needed by the next four."""
    files = {"source/pyproject.toml": "", "recipes/nightwheel.toml": AXES}
    for number in range(jobs // 100):
        needs = f'needs = "p{number - number % 5}"\n' * bool(number % 5)
        files[f"recipes/p{number}.toml"] = needs + source(f"p{number}")
    return write_files(folder / str(jobs), files) / "recipes"


def imitate(recipes: Path, day: int = 1) -> dict[str, float]:
    """A night through the real planner, scheduler, folder store, index and dashboard."""
    night, start = RunId(date(2026, 3, day)), time.perf_counter()
    flags = ["--recipes", recipes, "--date", night, "--force", "--quiet"]
    peak = peak_megabytes(sys.executable, "-m", "benchmarks.trivial_runner", "run", *flags)
    took = time.perf_counter() - start
    records = read_run(open_store(str(recipes.parent / "store")), night).records.values()
    building = max(r.made.finished for r in records) - min(r.attempts[0].claimed for r in records)
    return {
        "jobs": len(records),
        "seconds": took,
        "building": building.total_seconds(),
        "megabytes": peak,
    }


def growth(folder: Path) -> None:
    few, many = recipes_of(folder, 500), recipes_of(folder, 5000)
    small, large = (seconds(lambda r=r: expand(load_config(r)), repeat=5) for r in (few, many))
    whole = seconds(lambda: call(*NIGHTWHEEL, "matrix", "--json", "--recipes", many), repeat=3)
    detail = f"{large:.3f} s against {small:.3f} s; the whole command {whole:.2f} s"
    figure(
        "matrix: cost per job, 5,000 against 500", large / small / 10, at_most=1.25, detail=detail
    )
    small, large = imitate(few), imitate(many)
    per_job = [1000 * night["seconds"] / night["jobs"] for night in (large, small)]
    detail = "{:.1f} ms against {:.1f} ms".format(*per_job)
    figure(
        "Night: cost per job, 5,000 against 500",
        per_job[0] / per_job[1],
        at_most=1.25,
        detail=detail,
    )
    figure("Night: coordinator's memory at 5,000 jobs", large["megabytes"], " MB", at_most=300)
    figure(
        "The same on the next night, which holds the first", imitate(many, 2)["megabytes"], " MB"
    )


def pytorch_sized(folder: Path) -> Path:
    recipes = Path(shutil.copytree(ROOT / "recipes/pytorch", folder / "pytorch/recipes"))
    write_files(recipes.parent, {"source/pyproject.toml": ""})
    pools = "".join(
        f'pools.{n} = {{ select = "{s}", slots = {k} }}\n' for n, (s, k, _) in FLEET.items()
    )
    site = recipes / "nightwheel.toml"
    site.write_text(f'store = "../store"\n{pools}{site.read_text()}')
    config, chance = load_config(recipes), random.Random(1)
    texts = {name: pytorch_recipe(name) for name in config.recipes}
    for cell in expand(config).cells.values():
        hours = FLEET[pool_name(config.site.pools, cell.id)][2] / (
            1 if cell.recipe == "torch" else 10
        )
        length = hours * chance.uniform(0.7, 1.3) * SECONDS_PER_HOUR
        texts[cell.recipe] += (
            f'[[override]]\nselect = "{cell.id}"\nbuild.env.SECONDS = {length:.3f}\n'
        )
    return write_files(recipes, {f"{name}.toml": text for name, text in texts.items()})


def lower_bound(recipes: Path) -> float:
    """The longest chain, or the fullest pool's work spread evenly over its slots."""
    config, ends, work = load_config(recipes), {}, defaultdict(float)
    for cell in expand(config).cells.values():
        length = float(cell.settings.build.env["SECONDS"])
        ends[cell.id] = length + max((ends[need] for need in cell.needs), default=0)
        work[pool_name(config.site.pools, cell.id)] += length
    return max(*ends.values(), *(total / FLEET[name][1] for name, total in work.items()))


def order(folder: Path) -> None:
    recipes = pytorch_sized(folder)
    bound = lower_bound(recipes)
    for day, what in enumerate(("first night", "second night, with past durations"), 1):
        took = imitate(recipes, day)["building"]
        detail = f"{took / SECONDS_PER_HOUR:.1f} h against {bound / SECONDS_PER_HOUR:.1f} h"
        target = {"at_most": 5} if day > 1 else {}
        figure(
            f"465 jobs: over the lower bound, {what}",
            100 * (took / bound - 1),
            "%",
            detail=detail,
            **target,
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        growth(Path(folder))
        order(Path(folder))


if __name__ == "__main__":
    main()
