import json
import zipfile

import pytest

from tests.check.local_index import serving
from tests.support.nights import commit, job, labelled_variants
from tests.support.wheels import make_wheel

pytestmark = labelled_variants


def offer(project, variant, version):
    """Somebody else's index gets a nightly of `their-base`."""
    folder = project.folder / "theirs" / variant / "their-base"
    folder.mkdir(parents=True, exist_ok=True)
    make_wheel(folder, name="their_base", version=f"{version}+{variant}")
    links = (f'<a href="{path.as_uri()}">{path.name}</a>' for path in folder.glob("*.whl"))
    (folder / "index.html").write_text("\n".join(links))


def add_extension(project):
    index = json.dumps((project.folder / "theirs").as_uri() + "/{variant}")
    project.add("ext", variants=["cpu", "xpu"], more=f"[upstream.their-base]\nindex = {index}")


def pins(project, wheel):
    key = next(e.key for e in project.store.list("files/") if e.key.endswith(f"{wheel}.metadata"))
    return [line for line in project.store.get(key).data.decode().splitlines() if "their" in line]


def test_an_upstream_is_pinned_and_decides_reuse(project):
    add_extension(project.for_real())
    offer(project, "cpu", "2.0.dev1")
    offer(project, "xpu", "2.0.dev1")
    wheel = project.jobs("run", "--date", "2026-03-01")[job("ext", "xpu")]["wheel"]
    assert pins(project, wheel) == ["Requires-Dist: their-base==2.0.dev1"]

    assert set(project.states("run", "--date", "2026-03-02").values()) == {"reused"}

    offer(project, "xpu", "2.0.dev2")
    project.call("run", "--date", "2026-03-03", "--plan-only")
    offer(project, "xpu", "2.0.dev3")
    wheel = project.jobs("run", "--date", "2026-03-03")[job("ext", "xpu")]["wheel"]
    assert pins(project, wheel) == ["Requires-Dist: their-base==2.0.dev2"]


def test_a_target_that_the_upstream_lacks_is_blocked_until_it_has_it(project):
    add_extension(project)
    offer(project, "cpu", "2.0.dev1")

    jobs = project.jobs("run", "--date", "2026-03-01", code=1)
    assert (jobs[job("ext")]["state"], jobs[job("ext", "xpu")]["state"]) == ("published", "blocked")
    assert "upstream their-base has no wheel" in jobs[job("ext", "xpu")]["reason"]

    offer(project, "xpu", "2.0.dev1")
    assert set(project.states("rebuild", "--failed").values()) == {"published"}


@pytest.mark.slow
def test_the_password_of_an_index_serves_the_night_and_is_written_nowhere(project, tmp_path):
    shows = "print(dict(os.environ)); files['ext/seen.py'] = repr(dict(os.environ)).encode()"
    with serving(tmp_path / "wheels") as index:
        index.login = "me:s3cret/word"
        index.wheel("their_base", "2.0.dev1")
        url = index.url.replace("://", "://me:s3cret%2Fword@")
        project.for_real()
        source = project.add("ext", more=f'[upstream.their-base]\nindex = "{url}"')
        backend = (source / "backend.py").read_text()
        commit(source, {"backend.py": backend.replace("    info = ", f"    {shows}\n    info = ")})
        project.site(f"pools.local.cache-dir = {json.dumps(str(tmp_path / 'cache'))}")

        project.call("run", "--plan-only")
        done = project.call("run", "--json")

    [built] = json.loads(done.stdout)["jobs"]
    assert pins(project, built["wheel"]) == ["Requires-Dist: their-base==2.0.dev1"]
    files = [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    written = [(done.stdout + done.stderr).encode(), *(path.read_bytes() for path in files)]
    with zipfile.ZipFile(next(path for path in files if path.name == built["wheel"])) as wheel:
        written.append(wheel.read("ext/seen.py"))
    assert index.root.encode() in written[-1]
    assert not [data for data in written if b"s3cret" in data]
