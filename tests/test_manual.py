"""The README and the pages that have no test of their own beside their feature."""

import importlib.util
import re
import shlex
from pathlib import Path

import pytest

from orchestrator import __version__, api
from orchestrator.cli.app import COMMANDS, load
from orchestrator.config.load import load_config
from orchestrator.config.schema import json_schema
from tests.support.cli import nightwheel
from tests.support.nights import COMPILE_ERROR, PYTHON, Project, commit, git, labelled_variants
from tests.support.projects import quick_project, write_files
from tests.support.tools import ROOT

PAGES = {p: p.read_text(encoding="utf-8") for p in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}


def blocks(language, *names):
    texts = (PAGES[ROOT / "docs" / f"{name}.md"] for name in names)
    return [block for text in texts for block in re.findall(f"```{language}\n(.*?)```", text, re.S)]


def commands(name):
    lines = (line for block in blocks("console", name) for line in block.splitlines())
    return [shlex.split(line)[2:] for line in lines]


def anchors(text):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", text))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_generated_pages_are_current():
    spec = importlib.util.spec_from_file_location("generate", ROOT / "docs/generate.py")
    spec.loader.exec_module(generate := importlib.util.module_from_spec(spec))

    for name, text in generate.pages().items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "run `make docs`"


@pytest.mark.parametrize("file", ["recipe", "site"])
def test_every_setting_has_its_row_or_its_table(file):
    schema, page = json_schema(file), PAGES[ROOT / "docs/settings.md"]
    keys = {key for model in (schema, *schema["$defs"].values()) for key in model["properties"]}

    shown = re.findall(r"(?m)^(?:- `|### `\[+)([\w-]+)", page)

    assert {"version", "axis", "profile"} < keys <= set(shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(PAGES[target]), f"{path}#{anchor}"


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


@pytest.mark.parametrize(
    "example",
    blocks("toml", "recipes", "nights", "setting-up", "sdists", "releasing", "launchers"),
    ids=len,
)
def test_the_examples_load(tmp_path, example):
    name = "nightwheel.toml" if example.startswith("# recipes/nightwheel.toml") else "kernels.toml"

    assert load_config(write_files(tmp_path, {"core.toml": 'source.path = "."', name: example}))


def test_setting_up_works_as_written(tmp_path, s3_location):
    quick_project(tmp_path / "kernels", "kernels", native=False)
    (site := tmp_path / "site").mkdir()
    first, second = commands("setting-up")[:3], commands("setting-up")[3:]

    for arguments in first:
        printed = nightwheel(*arguments, cwd=site).stdout
    assert 'pip install \\\n    "kernels @ file://' in printed
    write_files(site, {"recipes/nightwheel.toml": f'store = "{s3_location}"'})
    for arguments in second:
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


def test_the_python_api_works_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("build.log").write_text(f"running build\n{COMPILE_ERROR}\nerror: command 'gcc' failed\n")

    exec(*blocks("python", "python-api"))

    assert capsys.readouterr().out.startswith("compile 2 ")
    assert [
        name for name in api.__all__ if f"`{name}" not in PAGES[ROOT / "docs/python-api.md"]
    ] == []


def test_the_changelog_begins_with_this_version():
    assert re.findall(r"(?m)^## (.*)", PAGES[ROOT / "CHANGELOG.md"])[0] == __version__
