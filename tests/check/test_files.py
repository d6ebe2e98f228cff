from pathlib import Path

import pytest

from orchestrator.check.inputs.requirement_files import read_demands
from orchestrator.check.question import Question
from orchestrator.errors import UsageError
from tests.check.local_index import native, reason, versions

REQUIREMENTS = """\
# café
one>=1  # why
two==2 \\
    --hash=sha256:aa \\
    --hash=sha256:bb
    # via one

three[x] ; python_version < "3.13"
-r sub/more.txt
--only-binary :all:
"""
PYPROJECT = """
[project]
name = "My.App"
requires-python = ">=3.13"
dependencies = ["base"]
[project.optional-dependencies]
gpu = ["kernels"]
all = ["my-app[gpu,all]; sys_platform == 'linux'", "plots"]
[dependency-groups]
test = ["runner"]
dev = [{include-group = "test"}, "linter"]
"""


def write(name, text, encoding="utf-8", newline=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding=encoding, newline=newline)
    return name


def wanted(*requirements, **options):
    demands = read_demands(Question(requirements=requirements, **options))
    return [str(demand.requirement) for demand in demands.wanted]


def test_an_empty_list_is_refused_but_a_project_may_need_nothing():
    with pytest.raises(UsageError, match=r"there is no requirement in r\.txt"):
        wanted(files=[write("r.txt", "# only a remark\n")])
    assert wanted("one", files=["r.txt"]) == ["one"]
    assert wanted(files=[write("pyproject.toml", '[project]\nname = "app"')]) == []
    assert wanted(files=[write("r.txt", "-e .")]) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_requirements_file_is_read_however_it_was_saved(encoding, newline):
    write("sub/more.txt", "four\n-r ../r.txt\n--constraint=caps.txt")
    write("sub/caps.txt", "five<5")
    write("r.txt", REQUIREMENTS, encoding, newline)
    expected = ["one>=1", "two==2", 'three[x]; python_version < "3.13"', "four"]
    assert wanted(files="r.txt") == wanted("r.txt") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("numpy=1.2", "r.txt, line 2: 'numpy=1.2' is not a requirement.*did you mean '=='"),
        ("--index-uri x", "line 2: unknown option --index-uri; did you mean '--index-url'"),
        ("-r absent.txt", "cannot read absent.txt"),
        ("-r", "needs a value"),
        ("-e ./absent", "no file or folder ./absent"),
        ("git+https://me:s3cret@example.org/a.git", "NAME @ git\\+https://example.org/a.git"),
        ("a b @ https://me:s3cret@example.org/a.whl", "'a b @ https://example.org/a.whl'"),
    ],
)
def test_a_wrong_line_is_named(line, message):
    with pytest.raises(UsageError, match=message) as raised:
        wanted(files=write("r.txt", f"fine\n{line}"))
    assert "s3cret" not in str(raised.value)


def test_index_options_in_a_file_are_followed(index, monkeypatch):
    index.wheel("app", "1", requires=["dep"])
    index.wheel("app", "2a1", requires=["dep"])
    index.wheel("dep", on="extra")
    monkeypatch.setenv("ROOT", index.root)
    write("r.txt", "--pre -i ${ROOT}/simple\n--extra-index-url=${ROOT}/extra\napp")
    target = index.one(files="r.txt", indexes=[])
    assert versions(target) == {"app": "2a1", "dep": "1.0"}
    assert f"--extra-index-url {index.root}/extra/" in target.install


@pytest.mark.parametrize("flag", ["--prefer-binary", "--require-hashes", "--no-require-hashes"])
def test_a_flag_does_not_take_the_next_option_as_its_value(flag):
    assert read_demands(Question(files=write("r.txt", f"{flag} --pre\napp"))).pre


def test_a_url_or_a_path_is_that_one_file(index):
    path = index.wheel("app", "1", native(), requires=['dep; extra == "x"'], extras=["x"], on="no")
    index.wheel("app", "2")
    url = f"{index.root}/files/{path.name}"
    for line in (f"app[x] @ {url}", f"{url}[x]", f"wheels/{path.name}[x]"):
        target = index.one(files=write("r.txt", line))
        assert (versions(target), target.blockers) == ({"app": "1"}, ["dep"])
    assert reason(index.one(url, pythons="3.13"), "app") == "1 has wheels up to cp312"
    assert index.one(url).install.endswith(f"'app @ {url}'")


def test_a_checkout_is_source_and_is_not_fetched(index):
    write("r.txt", "-e git+https://me:s3cret@example.org/a.git@v1#egg=lib")
    assert reason(index.one(files="r.txt"), "lib").startswith("is given as source")
    allowed = index.one(files="r.txt", allow_sdist="lib")
    assert allowed.install.endswith("'lib @ git+https://example.org/a.git@v1#egg=lib'")


def test_a_pyproject_gives_its_dependencies_extras_and_groups(index):
    write("pyproject.toml", PYPROJECT, "utf-8-sig")
    assert wanted(files="pyproject.toml") == ["base"]
    assert wanted(groups="dev") == ["base", "runner", "linter"]
    assert wanted(".[gpu]") == wanted(files=write("r.txt", "-e .[gpu]")) == ["base", "kernels"]
    linux, windows = index.ask(extras="all", platforms="linux,windows").targets
    assert (linux.blockers, windows.blockers) == (["base", "kernels", "plots"], ["base", "plots"])
    assert linux.notes == ("pyproject.toml itself requires Python >=3.13",)
    with pytest.raises(UsageError, match="the extra 'gpus'; did you mean 'gpu'"):
        wanted(extras="gpus")


def test_dependencies_that_setuptools_reads_from_a_file():
    write("deps.txt", "# first\none # why\n")
    text = "[project]\nname='a'\ndynamic=['dependencies']\n[tool.setuptools.dynamic]\n"
    write("pyproject.toml", text + "dependencies = {file = 'deps.txt'}")
    assert wanted(".") == ["one"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[project", "not valid TOML"),
        ("[tool.poetry]", r"no \[project\] table"),
        ("[project]\nname='a'\ndynamic=['dependencies']", "dynamic, and check runs no code"),
        ("[project]\nname='a'\ndependencies='numpy'", "must be a list"),
        ("[dependency-groups]\ndev=[{include-group='dev'}]", "[Cc]yclic"),
        ("lock-version='2.0'", "only 1.x"),
        ("lock-version='1.0'\n[[packages]]\nversion='1'", "lacks the key 'name'"),
    ],
)
def test_a_project_file_that_cannot_be_used_says_why(text, message):
    with pytest.raises(UsageError, match=message):
        wanted(files=write("pyproject.toml", text), groups=["dev"] * ("dev" in text))


def test_a_lock_pins_versions_and_blocks_when_only_the_index_has_the_wheel(index):
    locked = index.wheel("core", "1", native("cp311"), on="unlisted")
    index.wheel("core", "1", native())
    index.wheel("core", "2", native("cp313"))
    write(
        "pylock.toml",
        f"""
        lock-version = "1.0"
        dependency-groups = ["dev"]
        [[packages]]
        name = "core"
        version = "1"
        wheels = [{{path = "wheels/{locked.name}", hashes = {{}}}}]
        [[packages]]
        name = "linter"
        version = "1"
        marker = "'dev' in dependency_groups"
        """,
    )
    old, new, newer = index.ask(files="pylock.toml", pythons="3.11,3.12,3.13").targets
    assert (old.available, new.available, newer.available) == (True, False, False)
    assert (reason(old, "core"), new.packages[0].action) == ("", "lock-again")
    assert "your core==1 excludes 2" in reason(newer, "core")
    assert index.one(files="pylock.toml", groups="dev").blockers == ["core", "linter"]
