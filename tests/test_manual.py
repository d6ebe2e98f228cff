"""The README and the pages that have no test of their own beside their feature."""

import importlib.util
import re
import shlex
import tomllib

import pytest

from orchestrator import __version__, api
from orchestrator.cli.app import COMMANDS, load
from orchestrator.config.load import load_config
from orchestrator.config.schema import json_schema
from orchestrator.model import placeholders
from tests.support.cli import nightwheel
from tests.support.manual import blocks, page
from tests.support.nights import PYTHON, Project, commit, git, labelled_variants
from tests.support.projects import quick_project, write_files
from tests.support.tools import ROOT

PAGES = {p: p.read_text(encoding="utf-8") for p in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}


def commands(name):
    """The arguments of each `nightwheel` line that a page shows after a prompt."""
    return [shlex.split(line) for line in re.findall(r"(?m)^\$ nightwheel (.*)", page(name))]


def test_the_generated_pages_are_current():
    spec = importlib.util.spec_from_file_location("generate", ROOT / "docs/generate.py")
    spec.loader.exec_module(generate := importlib.util.module_from_spec(spec))

    for name, text in generate.pages().items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "run `make docs`"


@pytest.mark.parametrize("file", ["recipe", "site"])
def test_every_setting_has_its_row_or_its_table(file):
    schema = json_schema(file)
    keys = {key for model in (schema, *schema["$defs"].values()) for key in model["properties"]}

    shown = re.findall(r"(?m)^(?:- `|### `\[+)([\w-]+)", page("settings"))

    assert {"version", "axis", "profile"} < keys <= set(shown)


def test_every_command_and_flag_that_a_page_shows_exists():
    flags = {
        name: {
            "--help",
            *(flag for p in load(name).params for flag in (*p.opts, *p.secondary_opts)),
        }
        for name in COMMANDS
    }
    shown = re.findall(r"(?m)(?:^|[ `])nightwheel ([a-z]+)([^`#|&\n]*)", "\n".join(PAGES.values()))

    assert len(shown) > 50
    for name, rest in shown:
        assert set(re.findall(r"(?<= )--[a-z-]+", rest)) <= flags[name], name + rest


#: These pages show other TOML than recipes and site files, and their own tests use it.
OTHER_TOML = ("installing-nightlies", "diagnosis")
EXAMPLES = [
    pytest.param(example, id=file.stem)
    for file, text in PAGES.items()
    if file.stem not in OTHER_TOML
    for example in blocks("toml", text)
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_examples_load(tmp_path, example):
    source = 'source.path = "."\n'
    if example.startswith("# recipes/nightwheel.toml"):
        files = {"nightwheel.toml": example}
    else:
        files = {
            "kernels.toml": example if "source" in tomllib.loads(example) else source + example
        }

    assert "core" in load_config(write_files(tmp_path, {"core.toml": source, **files})).recipes


def test_every_placeholder_is_described():
    described = page("build-environment")

    assert [name for name in placeholders.NAMES if f"`{{{name}}}`" not in described] == []


def test_setting_up_works_as_written(tmp_path, s3_location):
    quick_project(tmp_path / "kernels", "kernels", native=False)
    (site := tmp_path / "site").mkdir()
    nightwheel("init", "../kernels", cwd=site)
    write_files(site, {"recipes/nightwheel.toml": f'store = "{s3_location}"'})

    for arguments in commands("setting-up"):
        printed = nightwheel(*arguments, cwd=site).stdout

    assert printed.startswith("Sound: 1 file")


@labelled_variants
def test_repairing_works_as_written(tmp_path):
    project = Project(tmp_path)
    source = project.add("core", variants=["cpu", "xpu"])
    project.add("app", variants=["cpu", "xpu"], needs=["core"])
    project.call("run", "--date", "2026-03-01", "--only", "core/*")
    commit(source, {"news": PYTHON})
    git(source, "branch", "fix")
    project.fail("core-xpu")
    project.call("run", "--date", "2026-03-02", code=1)
    project.mend("core-xpu")

    for arguments in commands("repairing"):
        project.call(*arguments, code=int(arguments[0] in ("status", "bisect")))

    assert set(project.states("status").values()) == {"published"}


def test_every_name_of_the_python_api_is_described():
    assert [name for name in api.__all__ if f"`{name}" not in page("python-api")] == []


def test_the_changelog_begins_with_this_version():
    assert re.findall(r"(?m)^## (.*)", PAGES[ROOT / "CHANGELOG.md"])[0] == __version__
