import json
import os
import shutil
import subprocess

import pytest
from uv import find_uv_bin

from orchestrator.runner.builders.cross.toolchain import write_program
from tests.support.cli import nightwheel_json
from tests.support.cross import (
    ARM,
    CACHE,
    MAC,
    ONLY_CONDA,
    WINDOWS,
    cross_build,
    how_tested,
    members,
    need_tools_for,
    on_linux,
)
from tests.support.projects import abi3_project, c_project, quick_project, write_files
from tests.support.tools import ROOT, need

pytestmark = on_linux

QUICK = 'repair = ""\n'


def with_check(source, check):
    """The module compiles only if the preprocessor lines in `check` let it."""
    with (source / "native.c").open("a") as file:
        file.write(f"{check}\n#error the check failed\n#endif\n")
    return source


def test_the_example_is_published_and_uv_chooses_each_platforms_wheel(tmp_path):
    need_tools_for(MAC, ARM, WINDOWS)
    recipes = shutil.copytree(ROOT / "recipes" / "cross", tmp_path / "recipes")
    write_files(recipes, {"nightwheel.toml": f"[pools.local]\ncache-dir = '{CACHE}'"})
    store = tmp_path / "store"
    arguments = ("--only", "cp39-*", "--recipes", recipes, "--store", store)

    night = nightwheel_json("run", *arguments, env=ONLY_CONDA)

    jobs = {job["id"]: job for job in night["jobs"]}
    for platform, triple, module in (
        (MAC, "aarch64-apple-darwin", "_speedups.cpython-39-darwin.so"),
        (ARM, "aarch64-manylinux2014", "_speedups.cpython-39-aarch64-linux-gnu.so"),
        (WINDOWS, "x86_64-pc-windows-msvc", "_speedups.cp39-win_amd64.pyd"),
    ):
        job = jobs[f"markupsafe/cp39-{platform}-cpu"]
        assert (job["state"], job["tested"]) == ("published", how_tested(platform))
        command = [find_uv_bin(), "pip", "install", "--no-config", "--no-cache", "markupsafe"]
        command += [f"--index-url={(store / 'whl/nightly/cpu').as_uri()}", "--pre"]
        command += ["--python-version=3.9", f"--python-platform={triple}", f"--target={platform}"]
        subprocess.run(command, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, check=True)
        assert (tmp_path / platform / "markupsafe" / module).is_file()
        assert (tmp_path / platform / f"markupsafe-{job['version']}.dist-info").is_dir()


def test_this_machines_headers_stay_out_and_the_deployment_target_is_kept(tmp_path, source):
    c_project(source, extension="include_dirs=['/usr/include'], library_dirs=['/usr/lib']")
    wanted = "defined HAVE_KQUEUE && __ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__ == 120000"
    with_check(source, f"#if !({wanted}) || __has_include(<linux/types.h>)")
    settings = 'env.MACOSX_DEPLOYMENT_TARGET = "12.3"\n[test]\ncommand = "false"'
    (source / "demo/template.py").write_text("def {{ name }}(): pass")

    ran = cross_build(tmp_path, MAC, source, settings)

    assert any(warning.endswith("import: demo/template.py") for warning in ran.staged.warnings)
    assert ran.staged.wheel.filename.endswith("-cp39-cp39-macosx_12_0_arm64.whl")
    assert ran.outcome.tested == "inspected"
    assert "ziglang" in ran.outcome.dependencies


def test_a_need_is_built_against_and_tests_run_in_the_targets_python(tmp_path, source):
    header = {"core/core.h": "#define CORE 1", "MANIFEST.in": "include core/core.h"}
    core = c_project(source / "core", "core", files=header)
    core = cross_build(tmp_path, ARM, core, QUICK + "[test]\nimport = []", name="core")
    found = "__import__('importlib.util').util.find_spec('core').submodule_search_locations"
    probe = """\
        import subprocess, sys
        def main():
            code = "import core, platform; print(platform.machine(), core.answer())"
            subprocess.run([sys.executable, "-c", code], check=True)
    """
    demo = c_project(
        source / "demo",
        extension=f"include_dirs=list({found})",
        requires=["core<1"],
        dependencies=["core"],
        files={"demo/probe.py": probe},
        pyproject='scripts.probe = "demo.probe:main"',
    )
    with_check(demo, "#include <core.h>\n#if !CORE || __GLIBC_MINOR__ != 28")
    settings = '[test]\ncommand = "probe"\n[verify]\nglibc = "2.28"'

    ran = cross_build(tmp_path, ARM, demo, settings, needs=(core.as_need(),))

    assert (core.outcome.tested, ran.staged.tested) == ("inspected", "emulated")
    assert "\naarch64 42\n" in ran.log
    assert ran.requires == [f"core=={core.assignment.job.version}"]


def test_a_module_that_does_not_load_fails_under_emulation(tmp_path, source, monkeypatch):
    c_project(source)
    with (source / "native.c").open("a") as file:
        file.write("extern int nowhere; int *somewhere = &nowhere;\n")

    waived = f'{QUICK}\n[[verify.waive]]\nrule = "symbols"\nreason = "Left to the loader"\n'
    emulated = cross_build(tmp_path, ARM, source, waived)
    monkeypatch.setenv("QEMU_LD_PREFIX", str(tmp_path))
    inspected = cross_build(tmp_path, ARM, source, waived)

    assert [(each.rule, each.found) for each in emulated.outcome.findings] == [
        ("symbols", "nowhere")
    ]
    assert emulated.outcome.state == "failed"
    assert "undefined symbol: nowhere" in emulated.outcome.reason
    assert inspected.staged.tested == "inspected"
    assert "qemu has no C library for aarch64" in inspected.log
    assert inspected.outcome.cache_hit_rate == (1 if shutil.which("ccache") else None)


def test_a_module_that_needs_nothing_of_libc_is_repaired_for_another_processor(tmp_path, source):
    c_project(source, extension="extra_link_args=['-nostdlib']")

    ran = cross_build(tmp_path, ARM, source, "[test]\nimport = []")

    assert ran.staged.wheel.filename.endswith("manylinux_2_17_aarch64.whl")
    assert b"libc.so" not in members(ran)["demo/_native.cpython-39-aarch64-linux-gnu.so"]


def test_an_abi3_module_for_windows_has_its_name_and_library(tmp_path, source):
    command = "python -c 'import demo, sys; print(sys.platform, demo.answer())'"
    settings = f'kind = "abi3"\n[test]\ncommand = "{command}"'

    ran = cross_build(tmp_path, WINDOWS, abi3_project(source), settings)

    assert ran.staged.wheel.filename.endswith("-cp39-abi3-win_amd64.whl")
    assert b"python3.dll" in members(ran)["demo/_native.pyd"]
    assert ran.outcome.tested == how_tested(WINDOWS)
    assert ("\nwin32 42" in ran.log) == (ran.outcome.tested == "emulated")


@pytest.mark.parametrize(("forbidden", "personality"), [(False, "00040000"), (True, "00000000")])
def test_wine_gets_fixed_addresses_where_that_is_allowed(tmp_path, source, forbidden, personality):
    need("wine")
    if forbidden:
        write_program(tmp_path / "setarch", ["false"])
    command = """python -c 'print("personality", open("Z:/proc/self/personality").read())'"""
    settings = f"env.PATH = '{tmp_path}:$PATH'\n[test]\ncommand = {json.dumps(command)}"

    ran = cross_build(tmp_path, WINDOWS, c_project(source), settings)

    assert ran.staged.tested == "emulated"
    assert f"\npersonality {personality}" in ran.log


def test_before_compiles_for_the_target_and_installs_for_this_machine(tmp_path, source):
    files = {"extra.c": "int extra(void) { return 1; }"}
    c_project(source, extension="extra_objects=['libextra.a']", files=files)
    with (source / "native.c").open("a") as file:
        file.write("int extra(void); int (*used)(void) = extra;\n")
    settings = """
        before = [
            "$CC -c extra.c && $AR rcs libextra.a extra.o",
            "python -c 'import sysconfig; print(sysconfig.get_platform())'",
        ]
        requires = ["build"]
        command = "python -m build --wheel --no-isolation --outdir {out}"
    """

    ran = cross_build(tmp_path, MAC, source, settings)

    assert "demo/_native.cpython-39-darwin.so" in members(ran)
    assert "\nlinux-" in ran.log


@pytest.mark.parametrize("platform", [MAC, WINDOWS])
def test_a_backend_that_compiles_for_this_machine_is_rejected(tmp_path, source, platform):
    need("cc")
    quick_project(source, script="tag = 'cp39-cp39-linux_' + platform.machine()")

    outcome = cross_build(tmp_path, platform, source).outcome

    assert outcome.state == "rejected"
    assert any("ELF" in finding.message for finding in outcome.findings)


def test_a_pure_wheel_needs_no_toolchain_and_does_not_count_as_run_on_its_target(tmp_path, source):
    ran = cross_build(tmp_path, "win_arm64", quick_project(source, native=False), 'kind = "pure"')

    assert ran.staged.tested == "inspected"
    assert "import" in ran.outcome.steps
    assert "toolchain" not in ran.outcome.steps


@pytest.mark.parametrize(
    ("platform", "name"),
    [(MAC, "MACOSX_DEPLOYMENT_TARGET"), (WINDOWS, "NIGHTWHEEL_WINDOWS_COMPILER")],
)
def test_a_wrong_setting_is_named(tmp_path, source, platform, name):
    ran = cross_build(tmp_path, platform, c_project(source), f'env.{name} = "newest"')

    assert ran.outcome.state == "failed"
    assert ran.outcome.reason.startswith(f"{name} is 'newest'")
