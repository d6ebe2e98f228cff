"""`diff` and `bisect` on an index like PyTorch's, with real installs."""

import base64
import hashlib
import json
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest

from orchestrator.system.interpreters import find_interpreters
from tests.support.cli import nightwheel
from tests.support.wheels import make_wheel

CHECK = 'python -c "import sys, core; sys.exit(core.STATUS)"'


class Index:
    def __init__(self, folder):
        self.folder = folder / "whl" / "nightly" / "cu130"
        self.url = (folder / "whl" / "nightly").as_uri() + "/{variant}/"

    def add(self, name, version, status=0, yanked=False, **wheel):
        files = {f"{name}/__init__.py": f"STATUS = {status}\n"}
        made = make_wheel(self.folder / name, name, version, files=files, **wheel)
        link = f"{quote(made.name)}#sha256={hashlib.sha256(made.read_bytes()).hexdigest()}"
        with (self.folder / name / "index.html").open("a") as page:
            page.write(f'<a href="{link}"{" data-yanked" * yanked}>{made.name}</a>\n')
        return made

    def call(self, *arguments, **options):
        flags = ("--index", self.url, "--accelerator", "cu130")
        return nightwheel(*arguments, *flags, cwd=self.folder, **options)

    def bisect(self, *arguments, run=CHECK, **options):
        return json.loads(self.call("bisect", *arguments, "--run", run, "--json", **options).stdout)


def night(day):
    return f"2.0.dev202403{day:02}+cu130"


@pytest.fixture
def index(tmp_path):
    return Index(tmp_path)


def test_nights_that_are_yanked_lack_the_target_or_say_125_are_skipped(index):
    for day, status in {1: 0, 2: 0, 5: 125, 6: 3, 7: 3}.items():
        index.add("core", night(day), status)
    index.add("core", night(3), yanked=True)
    index.add("core", night(4), tag="py3-none-plan9_mips")

    found = index.bisect("core")

    assert (found["last_good"], found["first_bad"]) == (night(2), night(6))
    assert [each["version"] for each in found["skipped"]] == [night(3), night(4), night(5)]
    assert [member["path"] for member in found["diffs"][0]["members"]] == ["core/__init__.py"]


def test_pins_move_with_a_version_and_all_else_stays(index):
    for version in ("1", "2"):
        index.add("other", version)
    for day in (1, 2):
        index.add("core", night(day), day - 1)
        bound = "other<2" if day == 2 else "other"
        index.add("app", night(day), requires=[f"core=={night(day)[:-6]}", bound])

    report = index.call("bisect", "app", "--run", CHECK, "--good", "2024-03-01", "--markdown")

    assert f"**The first bad version is**\n\n```text\napp=={night(2)}\n```" in report.stdout
    assert f"```text\ncore {night(1)} -> {night(2)}\n```" in report.stdout
    assert "Dependencies: removed other; added other<2" in report.stdout
    assert report.stderr.count("trying") == 2


def test_several_projects_move_by_date(index):
    for day in (1, 3):
        index.add("app", night(day))
    for day in (1, 2, 3):
        index.add("core", night(day), int(day > 1))

    found = index.bisect("app", "core")

    assert found["good_versions"] == {"app": night(1), "core": night(1)}
    assert found["bad_versions"] == {"app": night(1), "core": night(2)}


def test_a_private_index_serves_the_pins_and_its_password_is_not_shown(index, tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if (
                self.headers["Authorization"]
                == f"Basic {base64.b64encode(b'me:s3cret-pw').decode()}"
            ):
                return super().send_head()
            return self.send_error(401)

    for day in (1, 2):
        index.add("core", night(day), day - 1)
        index.add("app", night(day), requires=[f"core=={night(day)}"])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        index.url = f"http://me:s3cret-pw@127.0.0.1:{server.server_port}/whl/nightly/cu130"
        done = index.call("bisect", "app", "--run", CHECK)
        server.shutdown()

    assert f"The first bad version is\n  app=={night(2)}" in done.stdout
    assert "s3cret" not in done.stdout + done.stderr


def test_both_ends_are_checked(index):
    for day, status in enumerate((1, 1, 0), 1):
        index.add("core", night(day), status)
    assert index.bisect("core", code=1)["verdict"] == "passes"
    found = index.bisect("core", "--good", night(1), "--bad", night(2)[:-6], code=1)
    assert (found["verdict"], found["first_bad"], len(found["trials"])) == ("fails", None, 2)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("bisect core", "give the command that fails as --run"),
        ("bisect cora --run true", "there is no project 'cora' on file:"),
        ("bisect core==1 --run true", "is not a project's name"),
        ("bisect core --run true --good soon", "neither a version nor a date"),
        ("bisect core --run true --good 1.0", "no version at or before 1.0"),
        ("bisect core --run true --good 3.0", "does not come before"),
        ("bisect core --run true -r gone.txt", "there is no file 'gone.txt'"),
        ("diff core==1 core", "there is no core 1; the newest are 2.0.dev20240301"),
        ("diff gone-1-py3-none-any.whl core", "is neither a file nor NAME==VERSION"),
    ],
)
def test_a_mistake_is_named(index, arguments, said):
    index.add("core", night(1))
    assert said in index.call(*arguments.split(), code=2).stderr


def test_diff_takes_versions_and_files(index):
    first = index.add("core", night(1), yanked=True)
    second = index.add("core", night(2))
    index.add("core", night(3), 1, requires=["numpy"])

    assert "Nothing changed" in nightwheel("diff", first, second).stdout
    assert "Nothing changed" in index.call("diff", f"core=={night(1)[:-6]}", second).stdout
    found = json.loads(index.call("diff", first, "core", "--json", code=1).stdout)
    assert found["changes"] == [{"topic": "dependencies", "removed": [], "added": ["numpy"]}]


def test_diff_finds_a_release_on_the_second_index(index, tmp_path):
    releases = Index(tmp_path / "releases")
    releases.add("core", "1.0")
    index.add("core", night(1), 1)

    assert "second --index" in index.call("diff", "core==1.0", "core", code=2).stderr
    both = ("--index", index.url, "--index", releases.url, "--accelerator", "cu130")
    assert "core-1.0-" in nightwheel("diff", "core==1.0", "core", *both, code=1).stdout


def test_a_command_that_names_pytest_gets_its_own(index):
    index.add("pytest", "1")
    for day in (1, 2):
        index.add("core", night(day), day - 1)

    found = index.bisect("core", run=CHECK.replace("sys, core", "sys, core, pytest"))

    assert found["first_bad"] == night(2)


def test_the_activated_environment_chooses_the_python(index, tmp_path):
    others = {p: at for p, at in find_interpreters().items() if p.minor != sys.version_info.minor}
    if not others:
        pytest.skip("needs a second Python")
    python, program = max(others.items())
    subprocess.run([program, "-m", "venv", "--without-pip", tmp_path / "app"], check=True)
    for day in (1, 2):
        index.add("core", night(day), day - 1, tag=f"py3{python.minor}-none-any")
    active = {"VIRTUAL_ENV": str(tmp_path / "app")}

    assert str(python) in index.call("check", "core", env=active).stdout
    index.call("diff", f"core=={night(1)}", "core", env=active, code=1)
    run = f'python -c "import sys; assert sys.version_info[1] == {python.minor}" && {CHECK}'
    assert index.bisect("core", run=run, env=active)["first_bad"] == night(2)


def test_without_an_index_the_users_own_are_merged_as_pip_merges_them(index, tmp_path):
    other = Index(tmp_path / "other")
    index.add("dep", "1")
    other.add("dep", "2")
    for version in (1, 2):
        index.add("core", str(version), version - 1, requires=[f"dep=={version}"])
    urls = {"PIP_INDEX_URL": index.folder.as_uri(), "PIP_EXTRA_INDEX_URL": other.folder.as_uri()}

    done = nightwheel("bisect", "core", "--run", CHECK, "--json", cwd=tmp_path, env=urls)

    assert json.loads(done.stdout)["first_bad"] == "2"
