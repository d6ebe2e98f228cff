import hashlib
import shutil
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from orchestrator.model.job import Upstream
from orchestrator.store import layout
from tests.support.attempts import VERSION
from tests.support.faults import serving
from tests.support.projects import quick_project
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for sh")

PURE = '[build]\nkind = "pure"\n'
# iniconfig is on the public index too, with a higher version and without `answer`.
USES_NEED = "import iniconfig; assert iniconfig.answer() == 42"


@pytest.fixture
def need(runner, tmp_path):
    project = quick_project(tmp_path / "need", "iniconfig", native=False)
    return runner.run(project, PURE, name="iniconfig").as_need()


def test_a_need_is_built_against_tested_with_and_pinned(runner, source, need):
    bound = ["iniconfig>=2"]
    script = f"{USES_NEED}; files['demo/pyproject'] = Path('pyproject.toml').read_bytes()"
    quick_project(source, native=False, requires=bound, dependencies=bound, script=script)
    settings = f"""
        [test]
        requires = "iniconfig>1.5"
        command = "python -c '{USES_NEED}' && test {{needs.iniconfig}} = {VERSION}"
    """

    ran = runner.run(source, PURE + settings, needs=(need,))

    assert ran.requires == [f"iniconfig=={VERSION}"]
    assert ran.staged.wheel.pins == ran.outcome.dependencies == {"iniconfig": VERSION}
    assert f'requires = ["iniconfig=={VERSION}"]' in ran.member("demo/pyproject")
    assert any("iniconfig>=2" in warning for warning in ran.outcome.warnings)


@pytest.mark.parametrize(
    "command", ["pip wheel --no-deps -w {out} .", "{uv} build --wheel -o {out}"]
)
def test_an_isolated_build_inside_a_command_gets_the_need_too(runner, source, need, command):
    quick_project(source, native=False, requires=["iniconfig"], script=USES_NEED)
    command = command.replace("{uv}", f"{sys.executable} -m uv")

    assert runner.run(source, PURE + f'command = "{command}"', needs=(need,)).staged


def test_a_need_of_a_need_is_installed_but_not_pinned(runner, source, need):
    quick_project(source, native=False, script=USES_NEED)

    ran = runner.run(source, PURE, needs=(need.model_copy(update={"direct": False}),))

    assert (ran.requires, ran.staged.wheel.pins) == ([], {})


def test_a_need_is_found_once_published_and_never_with_other_bytes(runner, source, need):
    wheel, store = need.wheel, runner.store
    quick_project(source, native=False, script=USES_NEED)
    published = layout.file(wheel.sha256, wheel.filename)
    store.copy(wheel.key, published)
    store.delete(wheel.key)
    assert runner.run(source, PURE, needs=(need,)).staged

    store.put(published, b"other bytes")
    assert "has another SHA-256" in runner.run(source, PURE, needs=(need,)).outcome.reason


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def upstream(tmp_path):
    """Its own dependency is a pre-release that only its index has."""
    root = tmp_path / "index"
    for folder in ("big", "nightwheel-test-part"):
        (root / folder).mkdir(parents=True)
    part = "nightwheel-test-part"
    pure = {"tag": "py3-none-any"}
    make_wheel(root / part, name=part, version="1.dev1", files={"part.py": b""}, **pure)
    file = make_wheel(
        root / "big",
        name="big",
        version="3.dev5+cu130",
        files={"big.py": b"import part"},
        requires=[f"{part}==1.dev1"],
        **pure,
    )
    with serving(partial(Quiet, directory=root)) as index:
        yield Upstream(
            project="big",
            version="3.dev5+cu130",
            filename=file.name,
            url=f"{index}/big/{file.name}",
            index=index,
            sha256=hashlib.sha256(file.read_bytes()).hexdigest(),
        )


def test_an_upstream_is_used_pinned_and_downloaded_once(runner, source, upstream, tmp_path):
    quick_project(
        source, native=False, script="import big", files={"demo/__init__.py": "import big"}
    )

    first = runner.run(source, PURE, job={"upstreams": (upstream,)})
    shutil.rmtree(tmp_path / "index" / "big")
    unpinned = upstream.model_copy(update={"pin": False})
    second = runner.run(source, PURE, job={"upstreams": (unpinned,)})

    assert (first.requires, first.staged.wheel.pins) == (["big==3.dev5"], {})
    assert first.outcome.dependencies == {"big": "3.dev5+cu130", "nightwheel-test-part": "1.dev1"}
    assert second.requires == []


@pytest.mark.parametrize(
    ("change", "said"), [({"sha256": "0" * 64}, "has replaced the file"), ({"url": ""}, "HTTP 404")]
)
def test_an_upstream_that_changed_or_left_fails_for_good(runner, source, upstream, change, said):
    changed = upstream.model_copy(
        update={k: v or f"{upstream.url}.gone" for k, v in change.items()}
    )

    outcome = runner.run(quick_project(source), job={"upstreams": (changed,)}).outcome

    assert said in outcome.reason
    assert (outcome.diagnosis.kind, outcome.diagnosis.transient) == ("dependency", False)


def test_a_script_can_run_pip_without_isolation(runner, source, need):
    files = {"make.sh": 'python -m pip wheel --no-deps --no-build-isolation -w "$1" .'}
    quick_project(source, native=False, script=USES_NEED, files=files)

    assert runner.run(source, PURE + 'command = "sh make.sh {out}"', needs=(need,)).staged


def test_a_pin_outside_the_extras_is_refused_and_one_that_nothing_names_is_noted(runner, source):
    quick_project(source, native=False, dependencies=["iniconfig"])

    refused = runner.run(source, PURE, job={"pins": {"iniconfig": VERSION}}).outcome
    idle = runner.run(source, PURE, job={"pins": {"other": VERSION}})

    assert (refused.state, "from `pins` to `needs`" in refused.reason) == ("rejected", True)
    assert idle.requires == ["iniconfig"]
    assert "no extra of the project requires it" in idle.staged.warnings[0]
