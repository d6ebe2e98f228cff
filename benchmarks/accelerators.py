"""What the `ci` profile and the compiler cache save on recipes/gpu. Needs nvcc, HIP and ccache."""

import json
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.measure import NIGHTWHEEL, call, ratio

RECIPES = Path(__file__).parents[1] / "recipes" / "gpu"
RUNS = range(3)


def build(folder: Path, variant: str, cache: str, *options: str) -> dict[str, float]:
    """What `nightwheel build` takes for one Python."""
    recipes = folder / "recipes"
    (recipes / "nightwheel.toml").write_text(f'[pools.local]\ncache-dir = "{folder / cache}"\n')
    flags = ["--recipes", recipes, "--out", folder / "wheels", "--json", *options]
    start = time.perf_counter()
    (job,) = json.loads(call(*NIGHTWHEEL, "build", f"cp311-*-{variant}", *flags))["jobs"]
    return {"whole command": time.perf_counter() - start, "build step": job["steps"]["build"]}


def after_a_change(folder: Path, variant: str, cache: str) -> dict[str, float]:
    with (folder / "recipes/matmul/src/nightwheel_matmul/__init__.py").open("a") as file:
        file.write("# changed\n")
    return build(folder, variant, cache)


def compare(what: str, part: str, slow: list[dict], fast: list[dict], at_most: float) -> None:
    more, less = (median(times[part] for times in runs) for runs in (slow, fast))
    ratio(f"{what}: {part}", less, more, at_most)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(RECIPES, folder / "recipes")
        for variant in ("cu130", "rocm5.2"):
            # The first compile also reads the toolkit from disk.
            build(folder, variant, "first", "--profile", "ci")
            cold = [build(folder, variant, f"{variant}-{run}") for run in RUNS]
            warm = [after_a_change(folder, variant, f"{variant}-{run}") for run in RUNS]
            compare(f"{variant}, a warm cache over a cold one", "build step", cold, warm, 0.2)
        narrow = [build(folder, "rocm5.2", f"ci-{run}", "--profile", "ci") for run in RUNS]
        for part in ("build step", "whole command"):
            compare("ROCm, `ci` over eight architectures", part, cold, narrow, 0.5)


if __name__ == "__main__":
    main()
