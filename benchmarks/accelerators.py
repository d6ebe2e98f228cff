"""What the `ci` profile and the compiler cache save on recipes/gpu. Needs nvcc, HIP and ccache."""

import json
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.measure import NIGHTWHEEL, call, figure

RECIPES = Path(__file__).parents[1] / "recipes" / "gpu"


def build(folder: Path, variant: str, cache: str, *options: str) -> tuple[float, dict]:
    """The seconds that `nightwheel build` takes for one Python, and its job."""
    recipes = folder / "recipes"
    (recipes / "nightwheel.toml").write_text(f'[pools.local]\ncache-dir = "{folder / cache}"\n')
    places = [
        "--recipes",
        recipes,
        "--store",
        folder / "store",
        "--out",
        tempfile.mkdtemp(dir=folder),
    ]
    start = time.perf_counter()
    night = call(*NIGHTWHEEL, "build", f"cp311-*-{variant}", *places, "--json", *options)
    return time.perf_counter() - start, json.loads(night)["jobs"][0]


def change_a_python_file(folder: Path) -> None:
    with (folder / "recipes/matmul/src/nightwheel_matmul/__init__.py").open("a") as file:
        file.write("# changed\n")


def compare(what: str, slow: float, fast: float, at_least: float | None, more: str = "") -> None:
    figure(what, slow / fast, at_least=at_least, detail=f"{slow:.1f} s against {fast:.1f} s{more}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(RECIPES, folder / "recipes")
        build(folder, "cpu", "downloads")
        narrow_total, narrow = build(folder, "rocm5.2", "ci", "--profile", "ci")
        for variant in ("rocm5.2", "cu130"):
            cold_total, cold = build(folder, variant, variant)
            change_a_python_file(folder)
            _, warm = build(folder, variant, variant)
            step = cold["steps"]["build"]
            if variant == "rocm5.2":
                what = "ROCm, eight architectures against `ci`"
                compare(f"{what}: whole command", cold_total, narrow_total, 2)
                compare(f"{what}: build step", step, narrow["steps"]["build"], 2)
            hits = f", hit rate {warm['cache_hit_rate']:.0%}"
            compare(
                f"{variant}, cold against warm cache: build step",
                step,
                warm["steps"]["build"],
                5,
                hits,
            )


if __name__ == "__main__":
    main()
