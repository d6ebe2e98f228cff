"""What the shared compiler cache saves a new machine, and six Pythons. Needs ccache and CMake.

An argument replaces the number of files in the generated project's core.
"""

import json
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks.measure import NIGHTWHEEL, call, figure
from orchestrator.system.interpreters import find_interpreters
from tests.support.nights import commit
from tests.support.projects import c_project, write_files

#: So many that the core takes about a minute on two cores.
UNITS = 100
RUNS = range(3)
UNIT = """\
#include "common.h"
int unit{number}(const std::string &text) {{
    std::map<std::string, std::vector<Item<{number}>>> found;
    std::istringstream words(text);
    for (std::string word; words >> word;) found[word].push_back({{word, EDITION}});
    for (auto &[word, items] : found) std::sort(items.begin(), items.end());
    return found.size() + {change};
}}
"""
HEADERS = ("algorithm", "map", "sstream", "string", "vector")
COMMON = """\
template <int N> struct Item {
    std::string name;
    int weight;
    bool operator<(const Item &other) const { return name < other.name; }
};
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.18)
project(demo C CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
file(GLOB units core/*.cpp)
add_library(core OBJECT ${units})
python_add_library(_native MODULE native.c WITH_SOABI)
target_link_libraries(_native PRIVATE core)
install(TARGETS _native DESTINATION demo)
"""
PYPROJECT = """\
build-system = { requires = ["scikit-build-core"], build-backend = "scikit_build_core.build" }
project = { name = "demo", version = "1.0" }
"""


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float


def header(edition: int) -> dict[str, str]:
    includes = "".join(f"#include <{name}>\n" for name in HEADERS)
    return {"core/common.h": f"{includes}#define EDITION {edition}\n{COMMON}"}


def unit(number: int, change: int = 0) -> dict[str, str]:
    return {f"core/unit{number}.cpp": UNIT.format(number=number, change=change)}


def generate(source: Path, units: int) -> None:
    c_project(source, files={"CMakeLists.txt": CMAKE, "pyproject.toml": PYPROJECT} | header(0))
    core = {name: text for number in range(units) for name, text in unit(number).items()}
    commit(source, core | {"setup.py": None})


class Site:
    """A store whose jobs are built as in hosted CI: each by a command of its own."""

    def __init__(self, folder: Path, pythons: list[str], *, shared: bool) -> None:
        self._folder, self._shared, self._pythons = folder, shared, pythons
        self._machines, self._day = count(), date(2026, 3, 1)

    def freeze(self) -> list[list[str]]:
        """Plan the next night, and return the jobs of each stage."""
        self._day += timedelta(days=1)
        self._call("run", "--plan-only")
        stages = json.loads(self._call("matrix", "--github"))["stages"]
        return [[entry["job"] for entry in stage[0]["include"]] for stage in stages]

    def build(self, *stages: list[str]) -> Cost:
        """The jobs of a stage start at once."""
        start, spent = time.perf_counter(), cpu_seconds()
        for jobs in stages:
            with ThreadPoolExecutor(len(jobs)) as threads:
                list(
                    threads.map(lambda job: self._call("run", "--only", job, "--no-publish"), jobs)
                )
        return Cost(cpu_seconds() - spent, time.perf_counter() - start)

    def _call(self, *arguments: str) -> str:
        """With the shared cache, each command has an empty `cache-dir`."""
        number = next(self._machines)
        site = f"""\
            store = "{self._folder / "store"}"
            {"[compiler-cache]" * self._shared}
            [pools.ci]
            engine = "external"
            slots = 20
            cache-dir = "{self._folder / f"cache-{number * self._shared}"}"
        """
        recipe = f'source.git = "../../demo"\nmatrix.python = {json.dumps(self._pythons)}'
        recipes = self._folder / f"recipes-{number}"
        write_files(recipes, {"nightwheel.toml": site, "demo.toml": recipe})
        return call(*NIGHTWHEEL, *arguments, "--recipes", recipes, "--date", self._day)


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def typical(costs: list[Cost]) -> Cost:
    return Cost(median(cost.cpu for cost in costs), median(cost.wall for cost in costs))


def compare(what: str, one: Cost, other: Cost, **target: float) -> None:
    for kind in ("cpu", "wall"):
        a, b = getattr(one, kind), getattr(other, kind)
        figure(f"{what}, {kind}", a / b, detail=f"{a:.1f} s against {b:.1f} s", **target)


def main(units: int) -> None:
    pythons = [str(python) for python in find_interpreters() if python.tag.startswith("cp")][:6]
    if len(pythons) < 6:
        sys.exit(f"this needs six Pythons, and found {', '.join(pythons)}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        generate(source := folder / "demo", units)
        shared = Site(folder / "shared", pythons, shared=True)
        [[first], others] = shared.freeze()
        cold = shared.build([first])
        shared.build(*([job] for job in others))
        commit(source, header(1))
        stages = shared.freeze()
        six = shared.build(*stages)
        sizes = " then ".join(str(len(stage)) for stage in stages)
        detail = f"{six.cpu:.1f} s against 6 x {cold.cpu:.1f} s; {sizes} at once"
        figure(
            "Six Pythons against six cold builds, cpu",
            six.cpu / (6 * cold.cpu),
            at_most=0.333,
            detail=detail,
        )

        local = Site(folder / "local", pythons, shared=False)
        local.freeze()
        local.build([first])
        costs: dict[Site, list[Cost]] = {shared: [], local: []}
        for run in RUNS:
            commit(source, unit(0, change=run + 1))
            for site, measured in costs.items():
                site.freeze()
                measured.append(site.build([first]))
        new, warm = map(typical, costs.values())
        compare("A new machine after one change, over a cold one", new, cold, at_most=1 / 8)
        compare("That new machine against a warm one", new, warm, at_most=1.25)
    print("Load over 1, 5 and 15 minutes: " + ", ".join(f"{n:.1f}" for n in os.getloadavg()))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else UNITS)
