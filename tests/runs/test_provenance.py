"""Signed provenance, from the key in the site file to cosign, `verify`, `fsck` and `prune`."""

import base64
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest
import requests

from orchestrator.index.journal import read_catalog
from orchestrator.model.attempt import Outcome
from orchestrator.model.base import now
from orchestrator.model.job import Source
from orchestrator.model.run_id import RunId
from orchestrator.runs.publishing import provenance
from orchestrator.store import layout, runs
from orchestrator.store.location import open_store
from orchestrator.system.files import sha256_of
from tests.support.dying import killed_at
from tests.support.nights import PYTHON, Project, commit, git, job, posix_only
from tests.support.projects import quick_project, write_files
from tests.support.roles import credentials, template
from tests.support.servers import s3_client
from tests.support.tools import ROOT, missing, need
from tests.support.wheels import make_wheel

MANUAL = (ROOT / "docs/provenance.md").read_text(encoding="utf-8")
MAKE_KEY, CHECK = re.findall(r"(?s)```sh\n(.*?)```", MANUAL)
FROM_FILE = '[provenance]\nkey = "../keys/signing.pem"\n'
FIRST, SECOND = ("--date", "2026-01-05"), ("--date", "2026-01-06")


def make_key(folder):
    """As the manual does it. Returns the private key's text."""
    folder.mkdir(exist_ok=True)
    need("openssl")
    subprocess.run([need("bash"), "-ec", MAKE_KEY], cwd=folder, check=True)
    return (folder / "signing.pem").read_text()


@pytest.fixture
def pem(project):
    project.site(FROM_FILE)
    return make_key(project.folder / "keys")


def stored(project, pattern):
    return sorted(Path(project.store.location).glob(f"files/*/{pattern}"))


def beside(file):
    return file.with_name(f"{file.name}.sigstore.json")


def statement(file):
    envelope = json.loads(beside(file).read_bytes())["dsseEnvelope"]
    return json.loads(base64.b64decode(envelope["payload"]))


def inputs(file, kind):
    found = statement(file)["predicate"]["buildDefinition"]["resolvedDependencies"]
    return [each for each in found if each["annotations"]["kind"] == kind]


def verify(project, file, key="keys/signing.pub", bundle=None, code=0):
    done = project.call(
        "verify", file, "--provenance", bundle or beside(file), "--key", key, code=code
    )
    return done.stdout + done.stderr


def problems(project, *flags, **options):
    found = json.loads(project.call("fsck", "--json", *flags, **options).stdout)["problems"]
    return [each["message"] for each in found if each["kind"] == "provenance"]


def cosign_accepts(file, keys):
    """The manual's command. It gets no network, since cosign would ask Sigstore's servers."""
    cosign, root = need("cosign"), keys / "root.json"
    isolations = (["unshare", "-n"], ["unshare", "-rn"]) if shutil.which("unshare") else ()
    works = (
        way for way in isolations if not subprocess.run([*way, "true"], check=False).returncode
    )
    offline = next(works, None) or missing("cosign is only run under `unshare -n`")
    env = {**os.environ, "HOME": str(keys)}
    subprocess.run([*offline, cosign, "trusted-root", "create", "--out", root], env=env, check=True)
    words = CHECK.splitlines()[1].replace('"', "").split()[1:]
    command = [cosign, *(word.replace("$FILE", str(file)) for word in words)]
    done = subprocess.run(
        [*offline, *command, "--trusted-root", root], cwd=keys, env=env, check=False
    )
    return done.returncode == 0


def test_a_night_is_signed_and_cosign_and_verify_agree(project, pem):
    core = project.add("core", more='TOKEN = "hunter2-of-the-recipe"')
    recipe = project.recipes / "core.toml"
    recipe.write_text(recipe.read_text().replace("[build]", "[build]\nfrom-sdist = true"))
    project.add("app", needs=["core"], more='[[test.also]]\nname = "more"\ncommand = "python -V"')
    project.call("run", *FIRST)

    (app,), (wheel,), (sdist,) = (stored(project, p) for p in ("app*.whl", "core*.whl", "*.gz"))
    assert inputs(wheel, "git")[0]["digest"]["gitCommit"] == git(core, "rev-parse", "HEAD")
    assert [each["digest"] for each in inputs(wheel, "sdist")] == [{"sha256": sdist.parent.name}]
    assert [each["digest"] for each in inputs(app, "need")] == [{"sha256": wheel.parent.name}]
    said = statement(app)["predicate"]
    assert said["buildDefinition"]["internalParameters"] == {"pool": "local"}
    checks = said["runDetails"]["nightwheel_checks"]
    assert {"verify", "import"} <= set(checks["steps"])
    assert [(t["name"], t["result"]) for t in checks["furtherTests"]] == [("more", "passed")]
    for private in (project.folder.name, "sources/", "hunter2", f'"{socket.gethostname()}"'):
        assert private not in json.dumps([statement(file) for file in (app, wheel, sdist)])

    keys, other = project.folder / "keys", project.folder / "other"
    make_key(other)
    for file in (wheel, sdist):
        assert "provenance: signed" in verify(project, file)
        assert cosign_accepts(file, keys)
        changed = other / file.name
        changed.write_bytes(file.read_bytes() + b"\0")
        shutil.copy(beside(file), other)
        assert "was signed" in verify(project, changed, code=1)
        assert not cosign_accepts(changed, keys)
    assert not cosign_accepts(wheel, other)
    assert "another key" in verify(project, wheel, key="other/signing.pub", code=1)
    assert f"that of {app.name}" in verify(project, wheel, bundle=beside(app), code=1)
    assert "not JSON" in verify(project, wheel, bundle=wheel, code=2)
    assert "cannot read" in verify(project, wheel, bundle="none", code=2)
    assert "no sound public key" in verify(project, wheel, key=beside(wheel), code=2)
    (keys / "wide.pub").write_text((keys / "signing.pub").read_text(), "utf-16", newline="\r\n")
    project.call("verify", app, wheel, sdist, "--key", "keys/wide.pub")


def test_without_the_key_builds_stay_staged_and_no_build_ever_sees_it(project, pem):
    project.for_real()
    project.site('[provenance]\nkey = "$SITE_KEY"\n[pools.local]\npass-env = ["SITE_*"]')
    key = project.folder / "keys/signing.pem"
    show = f"import os; print(os.environ.get('SITE_KEY', 'no key'), open({str(key)!r}).read())"
    project.add("core")
    project.add("app", needs=["core"], files={"show.py": show})
    project.call("run", *FIRST, "--only", job("core"), "--no-publish")
    failed = project.call("run", *FIRST, code=2)
    assert "the variable SITE_KEY is not set" in failed.stderr
    headless = pem.partition("\n")[2]
    garbled = project.call("run", *FIRST, env={"SITE_KEY": headless}, code=2)
    assert headless[:40] not in garbled.stdout + garbled.stderr
    assert re.search("failed +provenance", project.call("doctor", code=1).stdout)
    assert stored(project, "*") == []

    signing = {"env": {"SITE_KEY": pem}}
    assert set(project.states("run", *FIRST, **signing).values()) == {"published"}
    assert project.builds() == ["core-cpu", "app-cpu"]
    assert re.search("ok +provenance", project.call("doctor", **signing).stdout)

    project.recipe("app", needs=["core"], more='[test]\ncommand = "python {source}/show.py"')
    project.call("rebuild", "app/*", **signing)
    assert "no key" in project.call("logs", job("app")).stdout
    for file in Path(project.store.location).rglob("*"):
        assert not file.is_file() or headless[:64].encode() not in file.read_bytes(), file


def test_a_need_that_was_rebuilt_meanwhile_is_named_as_the_build_had_it(project, pem):
    project.add("core")
    project.add("app", needs=["core"])
    project.call("run", *FIRST, "--only", job("core"))
    (used,) = stored(project, "core*.whl")
    project.call("run", *FIRST, "--no-publish")
    project.call("rebuild", job("core"))
    project.call("run", *FIRST)

    assert project.builds() == ["core-cpu", "app-cpu", "core-cpu"]
    assert inputs(stored(project, "app*.whl")[0], "need")[0]["name"] == used.name


def test_a_key_inside_a_source_reaches_no_snapshot(project):
    source = quick_project(project.folder / "core", "core", "1.0", native=False)
    pem = make_key(source / "keys")
    project.site('[provenance]\nkey = "../core/keys/signing.pem"')
    recipe = f'source.path = "../core"\nmatrix.python = "{PYTHON}"\nbuild.kind = "pure"\n'
    write_files(project.recipes, {"core.toml": recipe})
    project.call("run", *FIRST)

    (snapshot,) = Path(project.store.location).glob("state/snapshots/*")
    with tarfile.open(snapshot) as archive:
        assert {Path(n).name for n in archive.getnames() if "signing" in n} == {"signing.pub"}
    commit(source, {".gitignore": "keys/", ".env": "KEY=" + pem.replace("\n", "\\n")})
    assert "the signing key, in .env" in project.call("run", *SECOND, code=2).stderr
    assert list(snapshot.parent.iterdir()) == [snapshot]


@posix_only
def test_a_kill_at_any_write_lists_nothing_unsigned_and_replaces_no_statement(project, pem):
    project.add("core")
    project.call("run", *FIRST, "--no-publish")
    store, staged = Path(project.store.location), project.folder / "staged"
    shutil.copytree(store, staged)
    seen_unlisted = 0
    for write in itertools.count(1):
        shutil.rmtree(store)
        shutil.copytree(staged, store)
        assert killed_at(write, "run", *FIRST, "--no-build", cwd=project.folder)
        early = [file.read_bytes() for file in stored(project, "*.sigstore.json")]
        listed = read_catalog(project.store, "core").files
        assert early or not listed
        if early:
            project.call("run", *FIRST, "--no-build")
            assert [file.read_bytes() for file in stored(project, "*.sigstore.json")] == early
            assert read_catalog(project.store, "core").files[0].signed
            seen_unlisted += not listed
        if listed:
            break
    assert seen_unlisted
    assert problems(project) == []


def test_fsck_follows_a_change_of_key_and_repairs_and_prune_removes(project, pem):
    source = project.add("core")
    project.call("run", *FIRST)
    (old,) = stored(project, "*.whl")
    signed = beside(old).read_bytes()
    (project.folder / "keys").rename(project.folder / "old")
    assert "no signature was checked" in problems(project)[0]
    make_key(project.folder / "keys")
    commit(source)
    project.call("run", *SECOND)
    (unknown,) = problems(project, "--repair", code=1)
    assert "provenance.public-keys" in unknown
    project.site(FROM_FILE + 'public-keys = ["../old/signing.pub"]\n[retention]\ngrace = 0')
    assert problems(project) == []

    forged = json.loads(signed)
    forged["dsseEnvelope"]["payload"] = base64.b64encode(b"{}").decode()
    beside(old).write_text(json.dumps(forged))
    assert problems(project, code=1) == ["is damaged: it was changed after it was signed"]
    beside(old).unlink()
    project.store.delete(layout.catalog("core"))
    assert problems(project, "--repair") == ["is missing"]
    assert beside(old).read_bytes() == signed

    project.call("prune", "--date", "2026-06-01")
    (new,) = read_catalog(project.store, "core").files
    assert not list(Path(project.store.location).rglob(f"{old.name}*.sigstore.json"))
    project.store.delete(new.provenance_keys[0])
    project.store.put(new.provenance_keys[1], b"{")
    assert "has no sound copy" in problems(project, "--repair")[0]
    assert problems(project) == []


def test_releases_and_commit_runs_are_signed_and_foreign_wheels_are_not(project, pem):
    project.add("core")
    project.call("run", "--commit", "core=main")
    project.call("release", "core==1.0", "--ref", "core=main")
    said = [statement(file)["predicate"]["buildDefinition"] for file in stored(project, "*.whl")]
    assert {each["externalParameters"]["purpose"] for each in said} == {"commit", "release"}

    shutil.rmtree(project.folder / "keys")
    project.call("promote", "core==1.0")
    project.call("publish", make_wheel(project.folder, name="foreign"))
    assert stored(project, "foreign*.sigstore.json") == []


def test_anyone_reads_a_statement_under_the_templates_policies(tmp_path, s3_location, minio):
    deployed = template(BucketName="signed-wheels")
    policy = deployed["Resources"]["BucketPolicy"]["Properties"]["PolicyDocument"]
    policy["Statement"] = [s for s in policy["Statement"] if s["Effect"] == "Allow"]  # no TLS here
    with s3_client(minio) as client:
        client.create_bucket(Bucket="signed-wheels")
        client.put_bucket_policy(Bucket="signed-wheels", Policy=json.dumps(policy))
    project = Project(tmp_path, open_store("s3://signed-wheels"))
    project.site(f"[provenance]\nkey = {json.dumps(make_key(tmp_path / 'keys'))}")
    (page := tmp_path / "theirs/base").mkdir(parents=True)
    base = make_wheel(page, name="base")
    link = f"{base.as_uri()}#sha256={sha256_of(base)}"
    (page / "index.html").write_text(f'<a href="{link}">{base.name}</a>')
    second = commit(project.add("extra"))
    (project.recipes / "extra.toml").unlink()
    more = f'[upstream.base]\nindex = "{page.parent.as_uri()}"\n'
    project.add("core", more=more + '[checkout.extra]\ngit = "../sources/extra"\ninto = "extra"')
    rights = {"env": credentials(project.store, "CoordinatorPolicy")}
    project.call("run", **rights)

    (entry,) = read_catalog(project.store, "core").files
    file = tmp_path / entry.filename
    for path, key in ((file, entry.key), (beside(file), entry.provenance_keys[0])):
        path.write_bytes(requests.get(project.store.url + key, timeout=30).content)
    assert "provenance: signed" in verify(project, file)
    assert inputs(file, "checkout")[0]["digest"] == {"gitCommit": second}
    assert inputs(file, "upstream")[0]["digest"] == {"sha256": sha256_of(base)}
    assert tmp_path.name not in json.dumps(statement(file))
    assert problems(project, "--public-url", project.store.url, **rights) == []


@pytest.mark.parametrize("image", ["example.org/a:1 (sha256:abc)", "example.org/a@sha256:abc"])
def test_an_image_is_given_by_its_digest(image):
    made = Outcome(state="staged", started=now(), finished=now(), image=image)
    assert [each["digest"] for each in provenance._environment(made)] == [{"sha256": "abc"}]


@pytest.mark.parametrize(
    ("origin", "uri"),
    [
        ("https://me:secret@example.org/a.git?token=secret", "git+https://example.org/a.git"),
        ("ssh://me@example.org:22/a.git", "git+ssh://example.org:22/a.git"),
        ("me@example.org:org/a.git", "git+ssh://example.org/org/a.git"),
        *((local, None) for local in ("file:///srv/a", "file:/srv/a", "/srv/a", "../a", "C:/a")),
    ],
)
def test_a_source_is_named_without_credentials_or_local_paths(origin, uri):
    source = Source(kind="git", origin=origin, digest="0", snapshot="s", commit="1")
    assert provenance._source(source).get("uri") == uri


def test_a_statement_names_the_inputs_without_a_digest_of_any_variable(project, pem):
    project.site(f'pools.local.env.FLAGS = "hunter2"\n{FROM_FILE}')
    project.add("core")
    project.call("run", *FIRST)

    said = statement(*stored(project, "core*.whl"))
    made = runs.read_run(project.store, RunId.parse(FIRST[1])).records[job("core")].made
    named = said["predicate"]["buildDefinition"]["externalParameters"]["inputs"]
    assert (named["source"], named["variables"]) == (made.inputs.source, ["FLAGS"])
    for private in (made.inputs.digest, made.inputs.settings, made.inputs.variables["FLAGS"]):
        assert private not in json.dumps(said)
