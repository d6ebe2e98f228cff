"""Nights with further axes, with the variant in the name, and with one library for all Pythons."""

import json
import sys
from collections import Counter

import pytest

from orchestrator.index.journal import read_catalog
from orchestrator.model.target import Platform
from orchestrator.store import layout
from orchestrator.system.interpreters import find_interpreters
from tests.support.nights import HERE, PYTHON, Project, commit, job
from tests.support.processes import has_ended
from tests.support.projects import quick_project, write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the libraries are for Linux")

FIRST, SECOND = ("--date", "2026-03-01"), ("--date", "2026-03-02")
TORCH = 'MARK = "{axis.torch}"\n[axis.torch]\nvalues = '


@pytest.fixture
def site(tmp_path):
    return Project(tmp_path)


def live(site, project):
    return sorted(file.filename for file in read_catalog(site.store, project).files if file.live)


def prefix(site, name, text):
    file = site.recipes / f"{name}.toml"
    file.write_text(f"{text}\n{file.read_text()}")


def native(site, name, tag, more):
    """A recipe whose wheel gets the tag that `tag`, a Python expression, gives."""
    source = site.folder / "sources" / name
    script = f"""
        tag = {tag}
        files[NAME + "/random.txt"] = os.urandom(8).hex().encode()
        if tag.startswith("py3"):
            files = {{NAME + "/__init__.py": b"", NAME + "/random.txt": os.urandom(8)}}
            Path("plain.c").write_text("int answer(void) {{ return 42; }}")
            os.system("cc -shared -fPIC plain.c -o libplain.so")
            files[NAME + "/libplain.so"] = Path("libplain.so").read_bytes()
    """
    commit(quick_project(source, name, script=script))
    text = f'source.git = "../sources/{name}"\nbuild.repair = ""\n{more}'
    write_files(site.recipes, {f"{name}.toml": text})


@pytest.mark.parametrize(("installer", "recovered"), [("pip", False), ("uv", True)])
def test_a_need_without_the_axis_serves_every_value_also_a_later_one(site, installer, recovered):
    site.add("core", variants=["xpu"])
    site.add("app", variants=["xpu"], needs=["core"], more=TORCH + '["2.8"]')
    site.call("run", *FIRST)
    if recovered:
        site.store.delete(layout.catalog("core"))
        site.call("fsck", "--repair")
    site.recipe("app", variants=["xpu"], needs=["core"], more=TORCH + '["2.8", "2.9"]')
    states = site.states("run", *SECOND)

    assert states[job("core", "xpu")] == "reused"
    assert site.builds().count("core-xpu") == 1
    assert site.install(
        "app", installer=installer, variant="xpu.torch2.9", channel="complete"
    ).versions() == {
        "app": "1.0.1.dev20260301+xpu.torch2.9",
        "core": "1.0.1.dev20260301+xpu",
    }
    site.call("fsck")


def test_a_value_fails_is_rebuilt_and_is_yanked_by_itself(site):
    site.add("app", more=TORCH + '["2.8", "2.9"]')
    site.fail("app-cpu.torch2.9")
    site.call("run", *FIRST, code=1)
    index = f"{site.store.url}whl/nightly/{{variant}}/"
    ask = ["check", "app", "--index", index, "--python", PYTHON, "--accelerator"]
    site.call(*ask, "cpu.torch2.8")
    assert "failed" in site.call(*ask, "cpu.torch2.9", code=1).stdout

    site.mend("app-cpu.torch2.9")
    site.call("rebuild", "*.torch2.9", *FIRST)
    site.call("yank", "*.torch2.8", *FIRST, "--reason", "wrong sums")
    assert live(site, "app") == ["app-1.0.1.dev20260301+cpu.torch2.9-py3-none-any.whl"]
    assert site.states("status", code=1) == {
        job("app", "cpu.torch2.8"): "failed",
        job("app", "cpu.torch2.9"): "published",
    }


def test_a_renamed_plugin_is_required_pinned_reused_and_yanked_under_its_new_name(site):
    site.add("plugin", variants=["cpu", "xpu"])
    prefix(site, "plugin", 'publish-as = "Plugin_{accelerator}"')
    site.add("app", variants=["cpu", "xpu"], needs=["plugin"], dependencies=["plugin>=0.5"])
    site.add("front", dependencies=['plugin-xpu==1.0; extra == "xpu"'])
    prefix(site, "front", 'pins = "plugin"\npublish-as = "front-nightly"')
    site.call("run", *FIRST)

    version = "1.0.1.dev20260301"
    installed = site.install("app", installer="pip", variant="xpu", channel="complete")
    assert installed.versions() == {"app": f"{version}+xpu", "plugin-xpu": version}
    assert installed.run("import plugin; print(plugin.answer())") == "42"
    [front] = read_catalog(site.store, "front-nightly").files
    assert f"plugin-xpu=={version}; extra".encode() in site.store.get(front.metadata_key).data
    assert set(site.states("run", *SECOND).values()) == {"reused"}

    site.call("rebuild", "plugin/*-cpu", *SECOND)
    site.call("yank", f"plugin-xpu=={version}", "--reason", "wrong sums")
    states = site.states("status", code=1)
    assert [states[job(name, "xpu")] for name in ("plugin", "app")] == ["failed", "blocked"]
    site.call("prune", "--date", "2026-09-01", "--grace", "0")
    assert live(site, "plugin-cpu") == [f"plugin_cpu-{version}-1-py3-none-any.whl"]
    site.call("fsck")


def test_a_renamed_projects_status_has_its_skipped_and_retired_targets(site):
    def night(day, variants):
        site.recipe("plugin", variants=variants)
        prefix(site, "plugin", 'publish-as = "plugin-{accelerator}"\nmatrix.exclude = ["*-tpu"]')
        site.call("run", *day)

    def states(project):
        status = json.loads(site.store.get(layout.project_status(project)).data)
        return {each["target"].rpartition("-")[2]: each["state"] for each in status["targets"]}

    site.add("plugin")
    night(FIRST, ["xpu", "npu"])
    night(SECOND, ["xpu", "tpu"])

    assert states("plugin-xpu") == {"xpu": "reused", "tpu": "skipped"}
    assert states("plugin-npu") == {"npu": "retired"}


def test_after_kill_9_each_value_is_finished_under_its_own_name(site):
    both = TORCH + '["2.8", "2.9"]'
    site.add("core")
    site.add("plugin", needs=["core"], more=both)
    prefix(site, "plugin", 'publish-as = "plugin-torch{axis.torch}"')
    site.add("app", needs=["plugin"], more=both)
    site.hold(held := "plugin-cpu.torch2.9")
    with site.started("run", *FIRST, "--slots", "2") as first:
        orphan = site.pid_of(held)
        first.wait_for(f"published job={job('app', 'cpu.torch2.8')}")
        first.kill()
    site.hold(held)
    with site.started("run", *FIRST) as second:
        site.pid_of(held)
        assert has_ended(orphan)
        site.release(held)
        second.finish()

    assert Counter(site.builds()) - Counter(set(site.builds())) == {held: 1}
    version = "1.0.1.dev20260301"
    for installer, value in (("pip", "8"), ("uv", "9")):
        variant = f"cpu.torch2.{value}"
        installed = site.install("app", installer=installer, variant=variant, channel="complete")
        assert installed.versions() == {
            "app": f"{version}+{variant}",
            f"plugin-torch2-{value}": version,
            "core": version,
        }
    site.call("fsck")


UNLABELLED = f"""
    matrix.python = "{PYTHON}"
    axis.libc = {{ values = ["old", "new"], label = false }}
    build.env.FLOOR = "{{axis.libc}}"
"""
OWN_TAG = 'tag.rpartition("-")[0] + "-manylinux_2_%d_' + Platform.host().arch + '" % '


def test_wheels_without_a_label_stand_side_by_side_and_each_counts(site):
    native(site, "arrays", OWN_TAG + '{"old": 17, "new": 28}[os.environ["FLOOR"]]', UNLABELLED)
    site.call("run", *FIRST)
    old, new = live(site, "arrays")
    assert {name.split("-cp")[0] for name in (old, new)} == {"arrays-1.0.1.dev20260301"}

    site.call("rebuild", "*.old", *FIRST)
    site.call("prune", "--date", "2026-09-01", "--grace", "0")
    assert live(site, "arrays") == [old.replace("0301-", "0301-1-"), new]
    assert read_catalog(site.store, "arrays").complete

    site.call("yank", new, "--reason", "slow")
    assert site.states("status", code=1) == {
        job("arrays", "cpu.old"): "published",
        job("arrays", "cpu.new"): "failed",
    }
    assert not read_catalog(site.store, "arrays").complete
    assert site.install("arrays").versions() == {"arrays": "1.0.1.dev20260301"}
    site.call("fsck")


def test_two_jobs_with_one_file_name_never_replace_each_other(site):
    native(site, "arrays", OWN_TAG + "17", UNLABELLED)
    jobs = site.jobs("run", *FIRST, code=1)
    [rejected] = [each for each in jobs.values() if each["state"] == "rejected"]
    listed = live(site, "arrays")

    assert "gives the same wheel" in rejected["reason"]
    assert rejected["attempts"] == 1
    site.call("rebuild", "--failed", *FIRST, code=1)
    assert live(site, "arrays") == listed


def test_one_library_is_built_once_and_another_kind_is_told_the_line(site):
    other = next((str(each) for each in find_interpreters() if str(each) != PYTHON), None)
    if not other:
        pytest.skip("it needs a second Python")
    tag, pythons = f'"py3-none-manylinux_2_17_{Platform.host().arch}"', [PYTHON, other]
    native(site, "lib", tag, f"matrix.python = {json.dumps(pythons)}")
    jobs = site.jobs("run", *FIRST, code=1)

    assert sorted(each["state"] for each in jobs.values()) == ["published", "rejected"]
    assert any('build.kind = "platform"' in each["reason"] for each in jobs.values())
    assert not any(file.yanked for file in read_catalog(site.store, "lib").files)

    with (site.recipes / "lib.toml").open("a") as recipe:
        recipe.write('\nbuild.kind = "platform"')
    jobs = site.jobs("run", *SECOND)
    assert {each["tested"] for each in jobs.values()} == {"run"}
    assert sum(bool(each["served_by"]) for each in jobs.values()) == 1
    assert jobs[f"lib/{HERE}-cpu"]["installable"]
    assert site.install("lib", channel="complete").versions() == {"lib": "1.0.1.dev20260302"}
