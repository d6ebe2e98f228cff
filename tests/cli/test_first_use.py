"""What a newcomer meets between `init` and `promote`."""

import ast
import json
import re
import shlex
import tomllib

import pytest

from orchestrator.cli.app import COMMANDS
from orchestrator.model.target import Platform
from orchestrator.store import layout
from orchestrator.store.location import open_store
from tests.report.listener import listener  # noqa: F401
from tests.support.cli import nightwheel, nightwheel_json
from tests.support.nights import PYTHON, Project, commit
from tests.support.projects import c_project, quick_project, write_files
from tests.support.servers import s3_client
from tests.support.tools import ROOT


def doctor(folder, site, name, code):
    write_files(folder, {"recipes/nightwheel.toml": site})
    checks = nightwheel_json("doctor", cwd=folder, code=code)["checks"]
    return next((check["state"], check["detail"]) for check in checks if check["name"] == name)


def test_no_command_imports_another():
    modules = {f"orchestrator.cli.{name}" for name in COMMANDS}
    for name in COMMANDS:
        tree = ast.parse((ROOT / f"orchestrator/cli/{name}.py").read_text(encoding="utf-8"))
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)):
            imported = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            assert not imported & modules, name


def test_the_first_recipe_can_be_edited_as_its_comments_say(tmp_path):
    commit(quick_project(tmp_path / "demo", native=False))
    nightwheel("init", "demo", cwd=tmp_path)
    recipe = tmp_path / "recipes/demo.toml"
    text = recipe.read_text(encoding="utf-8")
    assert "write `git` in place of `path`" in text

    text = re.sub(r"(?m)^# (\[matrix\]|platform =)", r"\1", text).replace("path =", "git =")
    recipe.write_text(text, encoding="utf-8")

    assert tomllib.loads(text)["matrix"]["platform"] == [str(Platform.host())]
    assert "Complete" in nightwheel("run", cwd=tmp_path).stdout


def test_doctor_names_every_alert_setting_that_is_wrong(tmp_path):
    site = '[alerts]\nurls = ["json://127.0.0.1:9", "$NO_CHAT"]\nheartbeat = "$NO_BEAT"'

    assert doctor(tmp_path, site, "alerts", code=1) == (
        "failed",
        "urls[2]: the variable NO_CHAT is not set; heartbeat: the variable NO_BEAT is not set",
    )


def test_doctor_says_what_a_stranger_can_read_of_an_empty_bucket(tmp_path, minio, s3_location):
    site, bucket = f'store = "{s3_location}"\n', s3_location.split("/")[2]
    assert doctor(tmp_path, site, "public-access", code=0)[0] == "ok"

    elsewhere = f'public-url = "{minio}/{bucket}/misspelt"'
    state, detail = doctor(tmp_path, site + elsewhere, "public-access", code=0)
    assert (state, "misspelt/ answers 403" in detail) == ("warning", True)

    with s3_client(minio) as client:
        policy = json.loads(client.get_bucket_policy(Bucket=bucket)["Policy"])
        policy["Statement"][0]["Resource"] = [f"arn:aws:s3:::{bucket}/nightlies/*"]
        client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))
    state, detail = doctor(tmp_path, site + elsewhere, "public-access", code=1)
    assert (state, "/nightlies/state/" in detail) == ("failed", True)
    assert [entry.key for entry in open_store(s3_location).list("")] == [f"{layout.STATE}probe"]


@pytest.mark.parametrize("command", [["run"], ["rebuild", "--failed"]], ids=lambda words: words[0])
def test_a_dry_run_alerts_nobody(tmp_path, s3_location, listener, command):  # noqa: F811
    project = Project(tmp_path)
    project.add("core")
    project.site(f'alerts.urls = "{listener.webhook}"')
    command = [*command, "--store", "s3://no-such-bucket"]

    project.call(*command, "--dry-run", code=3)
    assert not listener.messages
    project.call(*command, code=3)
    assert listener.messages


@pytest.mark.parametrize("command", ["run", "build"])
def test_a_rejection_gives_its_advice_once(tmp_path, command):
    project = Project(tmp_path)
    project.add("core")
    recipe = project.recipes / "core.toml"
    recipe.write_text(recipe.read_text().replace('"pure"', '"native"'))

    assert project.call(command, code=1).stdout.count('Set build.kind = "pure"') == 1


def test_a_finished_release_prints_the_command_that_promotes_it(tmp_path):
    project = Project(tmp_path)
    project.add("core")
    release = ("release", "core==2.0", "--ref", "main", "--store", "elsewhere")
    assert "promote" not in project.call(*release, "--plan-only").stdout

    line = project.call(*release).stdout.splitlines()[-1]

    assert "promoted core-2.0-" in project.call(*shlex.split(line)[1:]).stdout


def test_a_compiler_error_that_the_build_passed_over_is_shown(tmp_path):
    setup = """
        from setuptools import Extension, setup
        try:
            setup(ext_modules=[Extension("demo._native", ["native.c"])])
        except SystemExit:
            print("The C extension could not be compiled; retrying without it.")
            setup()
    """
    c_project(tmp_path / "demo", files={"setup.py": setup, "native.c": "int f() { return }\n"})
    write_files(
        tmp_path, {"recipes/demo.toml": f'source.path = "../demo"\nmatrix.python = "{PYTHON}"'}
    )

    printed = nightwheel("run", cwd=tmp_path, code=1).stdout
    (log := tmp_path / "build.log").write_text(nightwheel("logs", "demo", cwd=tmp_path).stdout)

    assert "found pure" in printed
    assert "native.c:1:18: error:" in printed
    assert nightwheel_json("explain", log)["kind"] == "compile"
