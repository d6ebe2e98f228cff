import pytest

from tests.plan.test_matrix import matrix
from tests.support.cli import nightwheel
from tests.support.manual import blocks, page
from tests.support.projects import write_files

KERNELS, ARRAYS = (
    text.partition("\n")[2] for text in blocks("toml", page("accelerators", "Further axes"))
)
LINUX = "cp313-manylinux_x86_64"
ONE = 'matrix.python = "3.13"\nmatrix.platform = "manylinux_x86_64"\n'
TORCH = "axis.torch.values = [2.9, 2.10]\n"


def test_the_manuals_extension_has_a_job_for_each_torch_with_its_architectures(tmp_path):
    jobs, skipped = matrix(tmp_path, kernels=f'matrix.exclude = "*-cu130.torch2.8"\n{KERNELS}')

    assert {name: job["archs"] for name, job in jobs.items()} == {
        f"kernels/{LINUX}-cu130.torch2.9": ["9.0"],
    }
    assert "excluded by" in skipped[f"kernels/{LINUX}-cu130.torch2.8"]


def test_the_manuals_mac_has_two_jobs_beside_pypy_and_pyodide(tmp_path):
    jobs, skipped = matrix(tmp_path, arrays=ARRAYS)
    assert {name: job["axes"] for name, job in jobs.items()} == {
        f"arrays/{LINUX}-cpu": {},
        "arrays/cp313-macosx_arm64-cpu.openblas": {"blas": "openblas"},
        "arrays/cp313-macosx_arm64-cpu.accelerate": {"blas": "accelerate"},
        "arrays/cp313-pyodide_wasm32-cpu": {},
        "arrays/pp311-manylinux_x86_64-cpu": {},
        "arrays/pp311-macosx_arm64-cpu": {},
    }
    assert list(skipped) == ["arrays/pp311-pyodide_wasm32-cpu"]


def test_each_published_name_gives_a_job(tmp_path):
    names = """matrix.accelerator = ["cu129", "cu130"]
accelerator.cu129.publish-as = "memory-cu12"
accelerator.cu130.publish-as = "memory-cu13"
"""
    assert len(matrix(tmp_path, memory=ONE + names)[0]) == 2


def test_a_need_is_taken_with_the_axes_that_it_has(tmp_path):
    mpi = 'axis.mpi.values = "Open-MPI"\n'
    gpu = 'matrix.accelerator = "rocm7.2"\n'
    app = f'needs = ["plain", "gpu", "mpi"]\n{ONE}{gpu}{TORCH}{mpi}'
    jobs, _ = matrix(tmp_path, plain=ONE, gpu=ONE + gpu, mpi=ONE + mpi, app=app)
    assert jobs[f"app/{LINUX}-rocm7.2.torch2.10.open.mpi"]["needs"] == [
        f"plain/{LINUX}-cpu",
        f"gpu/{LINUX}-rocm7.2",
        f"mpi/{LINUX}-cpu.open.mpi",
    ]


def test_selectors_and_profiles_reach_accelerators_and_values(tmp_path):
    recipe = f"""{ONE}{TORCH}
        matrix.accelerator = ["cpu", "xpu"]
        matrix.experimental = "*.torch2.10"
        override = [{{ select = "*-xpu", build.kind = "abi3" }}]
        profile.old.axis.torch.values = "2.9"
    """
    jobs, _ = matrix(tmp_path, app=recipe)
    assert {name.split("-")[2]: (job["kind"], job["required"]) for name, job in jobs.items()} == {
        "cpu.torch2.9": ("native", True),
        "cpu.torch2.10": ("native", False),
        "xpu.torch2.9": ("abi3", True),
        "xpu.torch2.10": ("abi3", False),
    }
    narrowed, _ = matrix(tmp_path, "--profile", "old", app=recipe)
    assert [job["axes"] for job in narrowed.values()] == [{"torch": "2.9"}] * 2


def test_one_library_serves_every_python_of_its_platform(tmp_path):
    recipe = """
        matrix.python = ["3.12", "3.13", "3.14t"]
        matrix.platform = ["win_amd64", "macosx_arm64"]
        build = { kind = "platform", builder = "cibuildwheel" }
    """
    jobs, _ = matrix(tmp_path, lib=recipe)
    built = {name for name, job in jobs.items() if not job["served_by"]}
    assert built == {"lib/cp312-win_amd64-cpu", "lib/cp312-macosx_arm64-cpu"}
    assert jobs["lib/cp314t-win_amd64-cpu"]["served_by"] == "lib/cp312-win_amd64-cpu"


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"app": 'axis.mpi.values = ["open-mpi", "Open.MPI"]'}, "are both spelt 'open.mpi'"),
        ({"app": 'axis.mpi.values = ["../up"]'}, "axis.mpi.values"),
        ({"app": "axis.mpi.values = []"}, "axis.mpi.values"),
        ({"app": TORCH + 'build.env.T = "{axis.troch}"'}, "did you mean 'axis.torch'"),
        ({"app": TORCH + 'upstream.torch.version = "{axis.torch}"'}, "'2.9' is not a specifier"),
        ({"app": TORCH + 'upstream.torch.version = "=={axis.x}"'}, "names no axis"),
        (
            {"app": TORCH + 'axis.torch.select = "*-win*"\nbuild.env.T = "{axis.torch}"'},
            "also used for targets that lack this axis",
        ),
        ({"app": TORCH + 'axis.torch.label = false\nbuild.kind = "pure"'}, "same pure wheel"),
        ({"app": TORCH + 'publish-as = "app-nightly"'}, "would give one file name"),
        ({"app": 'publish-as = "app-{acelerator}"'}, "is not a project name"),
        ({"core": TORCH, "app": 'needs = "core"'}, "add [axis.torch]"),
        (
            {"core": TORCH, "app": f'needs = "core"\n{TORCH}axis.torch.label = false'},
            "an index for each value",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, files, said):
    texts = {f"{name}.toml": f'source.path = "."\n{ONE}{text}' for name, text in files.items()}
    assert said in nightwheel("matrix", "--recipes", write_files(tmp_path, texts), code=2).stderr


def test_a_pool_does_not_lose_jobs_to_a_new_axis_unseen(tmp_path):
    files = {
        "app.toml": f'source.path = "."\n{ONE}{TORCH}matrix.accelerator = "xpu"',
        "nightwheel.toml": 'pools.big.select = "*-xpu"\npools.rest.select = "*"',
    }
    said = nightwheel("matrix", "--recipes", write_files(tmp_path, files), code=2).stderr
    assert "the pool 'big' does not select" in said
