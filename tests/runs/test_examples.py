"""The examples of docs/accelerators.md, built as shipped and installed from their indexes."""

import json
import re
import shutil

from tests.support.cli import nightwheel_json
from tests.support.installers import INSTALLERS, install
from tests.support.nights import HERE, PYTHON
from tests.support.projects import write_files
from tests.support.tools import ROOT, need

VERSION = "0.1.1.dev20260301"
ARCHS = {"8.0", "9.0+PTX"}


def night(folder, example, pythons):
    """The jobs of the example's night, by id. Its store is `folder`/store."""
    need("nvcc")
    recipes = shutil.copytree(ROOT / "recipes" / example, folder / "recipes")
    site = f'store = "../store"\ndefaults.matrix.python = {json.dumps(pythons)}'
    write_files(recipes, {"nightwheel.toml": site})
    report = nightwheel_json("run", "--date", "2026-03-01", cwd=folder)
    return {job["id"]: job for job in report["jobs"]}


def index(folder, variant):
    return (folder / "store" / "whl" / "complete" / variant).as_uri()


def test_the_extension_is_compiled_with_each_upstream_and_requires_it(tmp_path):
    jobs = night(tmp_path, "axes", [PYTHON])

    assert len(jobs) == 2
    for installer, release in zip(INSTALLERS, ("2.13", "3.0"), strict=True):
        variant = f"cu130.pybind{release}"
        assert set(jobs[f"scale/{HERE}-{variant}"]["gpu_archs"]) == ARCHS
        url = index(tmp_path, variant)
        installed = install(installer, tmp_path, url, "--no-deps", "nightwheel-scale")
        assert installed.versions() == {"nightwheel-scale": f"{VERSION}+{variant}"}
        assert installed.run("import nightwheel_scale as m; print(m.built_with)") == release
        required = "import importlib.metadata as m; print(*m.requires('nightwheel-scale'))"
        assert re.fullmatch(rf"pybind11=={release}\.\d+", installed.run(required))


def test_the_front_end_brings_the_library_and_by_an_extra_the_renamed_plugin(tmp_path):
    jobs = night(tmp_path, "plugins", sorted({"3.9", PYTHON}))

    built = {name.partition("/")[0]: job for name, job in jobs.items() if not job["served_by"]}
    assert len(jobs) == 2 * len(built) == 6
    assert set(built["sums-plugin"]["gpu_archs"]) == ARCHS
    plain = {"nightwheel-sums": VERSION, "nightwheel-sumslib": VERSION}
    use = "import nightwheel_sums as s; print(s.total([1, 2, 3]), *sorted(s.backends()))"
    for installer in INSTALLERS:
        installed = install(installer, tmp_path, index(tmp_path, "cpu"), "nightwheel-sums")
        assert (installed.versions(), installed.run(use)) == (plain, "6.0 cpu")
        installed = install(
            installer, tmp_path, index(tmp_path, "cu130"), "nightwheel-sums[cuda13]"
        )
        assert installed.versions() == plain | {"nightwheel-sums-cuda13-plugin": VERSION}
        assert installed.run(use) == "6.0 cpu cuda"
    required = "import importlib.metadata as m; print(*m.requires('nightwheel-sums'))"
    assert f"nightwheel-sums-cuda13-plugin=={VERSION}; extra" in installed.run(required)
