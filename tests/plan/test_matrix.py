from collections import Counter

import pytest

from orchestrator.config.layers import Recipe
from orchestrator.config.load import load_config
from orchestrator.errors import UsageError
from orchestrator.plan.matrix import expand
from tests.support.cli import nightwheel, nightwheel_json
from tests.support.projects import write_files
from tests.support.tools import ROOT


def matrix(folder, *flags, **files):
    texts = {
        f"{name}.toml": f'source.git = "https://example.org/x"\n{t}' for name, t in files.items()
    }
    report = nightwheel_json("matrix", "--recipes", write_files(folder, texts), *flags)
    jobs = {job["id"]: job for job in report["jobs"]}
    return jobs, {entry["id"]: entry["reason"] for entry in report["skipped"]}


def test_each_combination_is_a_job_or_has_a_reason(tmp_path):
    recipe = """
        matrix.python = ["3.10", "3.13t"]
        matrix.platform = ["manylinux_x86_64", "manylinux_aarch64", "macosx_arm64", "win_arm64"]
        matrix.accelerator = ["cpu", "cu130", "rocm7.2", "xpu"]
        matrix.exclude = "cp313t-*_aarch64-{cpu, xpu}"
        matrix.include = "cp313t-win_arm64-cu130"
        override = [{ select = "*_x86_64-xpu", build.builder = "cibuildwheel" }]
    """
    jobs, skipped = matrix(tmp_path, app=recipe)

    assert len(jobs) + len(skipped) == 32
    assert {"app/cp310-manylinux_aarch64-cu130", "app/cp313t-win_arm64-cu130"} < set(jobs)
    for target, reason in {
        "cp310-macosx_arm64-cu130": "CUDA does not exist on macOS",
        "cp310-macosx_arm64-xpu": "only cpu",
        "cp310-manylinux_aarch64-rocm7.2": "ROCm does not exist on manylinux_aarch64",
        "cp310-win_arm64-cpu": "win_arm64 has no Python 3.10",
        "cp313t-manylinux_aarch64-xpu": "excluded by",
        "cp313t-manylinux_x86_64-xpu": "cibuildwheel has no Python 3.13t",
    }.items():
        assert reason in skipped[f"app/{target}"]


def test_rocm_is_built_for_windows_on_amd64(tmp_path):
    recipe = (
        'matrix = {python = "3.13", platform = "win_amd64, win_arm64", accelerator = "rocm7.14"}'
    )

    jobs, skipped = matrix(tmp_path, app=recipe)

    assert list(jobs) == ["app/cp313-win_amd64-rocm7.14"]
    assert skipped == {"app/cp313-win_arm64-rocm7.14": "ROCm does not exist on win_arm64"}

    both = recipe.replace("win_arm64", "manylinux_x86_64")
    assert "matrix.include" in matrix(tmp_path, app=both)[1]["app/cp313-win_amd64-rocm7.14"]
    assert len(matrix(tmp_path, app=both.replace("}", ', include = "*-win*"}'))[0]) == 2


def test_a_need_without_variants_serves_each_variant_of_its_target(tmp_path):
    axes = 'matrix.platform = "win_amd64"\nmatrix.python = '
    app = f'needs = "core"\nmatrix.accelerator = "cpu, cu130"\n{axes}"3.12, 3.13"'

    jobs, skipped = matrix(tmp_path, app=app, core=f'{axes}"3.12"')

    assert next(iter(jobs)) == "core/cp312-win_amd64-cpu"
    assert jobs["app/cp312-win_amd64-cu130"]["needs"] == ["core/cp312-win_amd64-cpu"]
    assert "needs core, which is not built for cp313" in skipped["app/cp313-win_amd64-cu130"]


def test_the_oldest_python_builds_an_abi3_wheel_and_free_threading_builds_its_own(tmp_path):
    recipe = """
        matrix = { python = ["3.14", "3.10", "3.14t"], platform = ["win_amd64", "macosx_arm64"] }
        build.kind = "abi3"
    """
    jobs, _ = matrix(tmp_path, "--only", "*-win_*", app=recipe)

    assert {name: (job["served_by"], job["kind"]) for name, job in jobs.items()} == {
        "app/cp314-win_amd64-cpu": ("app/cp310-win_amd64-cpu", "abi3"),
        "app/cp310-win_amd64-cpu": (None, "abi3"),
        "app/cp314t-win_amd64-cpu": (None, "native"),
    }


def test_the_pytorch_example_has_pytorchs_155_targets():
    jobs = nightwheel_json("matrix", "--recipes", ROOT / "recipes/pytorch")["jobs"]

    assert Counter(job["id"].partition("/")[0] for job in jobs) == dict.fromkeys(
        ["torch", "torchaudio", "torchvision"], 155
    )
    assert Counter(job["id"].split("-")[1] for job in jobs if job["id"].startswith("torch/")) == {
        "manylinux_x86_64": 64,
        "manylinux_aarch64": 40,
        "win_amd64": 40,
        "macosx_arm64": 8,
        "win_arm64": 3,
    }


def test_a_profile_narrows_the_matrix_and_the_architectures():
    flags = ("--recipes", ROOT / "recipes/pytorch", "--profile", "ci", "--only", "torch/*")

    assert [(job["id"], job["archs"]) for job in nightwheel_json("matrix", *flags)["jobs"]] == [
        ("torch/cp313-manylinux_x86_64-cpu", []),
        ("torch/cp313-manylinux_x86_64-rocm7.2", ["gfx900", "gfx906"]),
    ]


def test_a_selector_that_matches_nothing_is_an_error_with_a_hint():
    done = nightwheel("matrix", "--recipes", ROOT / "recipes/pytorch", "--only", "cp313", code=2)

    assert "did you mean 'cp313-*'?" in done.stderr


def axes(count, values, select=None):
    chosen = f'select = "{select}"' if select else ""
    listed = [[f"a{n}v{number}" for number in range(values)] for n in range(count)]
    return "".join(f"[axis.a{n}]\nvalues = {listed[n]}\n{chosen}\n" for n in range(count))


@pytest.mark.parametrize(("select", "least"), [(None, "1,000,000,000"), ("*-cpu*", "101")])
def test_a_matrix_past_its_limit_is_refused_before_a_job_is_resolved(
    tmp_path, monkeypatch, select, least
):
    recipe = f'source.path = "."\nmatrix.python = "3.12"\n{axes(9, 10, select)}'
    config = load_config(write_files(tmp_path, {"wide.toml": recipe}))
    monkeypatch.delattr(Recipe, "resolve")
    if select:
        monkeypatch.setattr("orchestrator.plan.matrix.MOST_COMBINATIONS", 100)

    with pytest.raises(
        UsageError, match=f"combinations, of which .*wide.toml has at least {least};"
    ):
        expand(config)


def test_axes_that_few_targets_have_are_counted_and_not_multiplied(tmp_path):
    jobs, _ = matrix(tmp_path, app=f'matrix.python = "3.12"\n{axes(9, 10, "*-cu130*")}')

    assert len(jobs) == 1
