"""Publish small wheels, and read a store as an installer does: anonymously."""

import hashlib
import json
from datetime import date, timedelta
from html.parser import HTMLParser
from urllib.error import HTTPError, URLError
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from orchestrator.index import nightly
from orchestrator.index.intake import Candidate
from orchestrator.index.publish import publish
from orchestrator.model.accelerator import Variant
from orchestrator.model.base import now
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, Run
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import Settings
from orchestrator.model.target import Target
from orchestrator.store import layout
from tests.support.wheels import make_wheel

BOTH = {"core": ["cp311", "cp312"], "app": ["cp311"]}

_OPENER = build_opener(ProxyHandler({}))


def day(number):
    """Day 1 is 2026-01-01."""
    return RunId(date(2025, 12, 31) + timedelta(days=number))


def version_of(number):
    return f"1.0.dev{day(number).day:%Y%m%d}"


def target_of(python, variant=None):
    return Target.parse(f"{python}-manylinux_x86_64-{variant or 'cpu'}")


def candidate(
    folder, name="core", night=1, *, python=None, variant=None, build=0, pins=(), tag=None, **more
):
    """A wheel of day `night` that pins the projects `pins` of that day.

    With `python` it is a night's wheel for that target; without, a pure one from elsewhere.
    """
    version = more.pop("version", version_of(night))
    tag = tag or (f"{python}-{python}-manylinux_2_17_x86_64" if python else "py3-none-any")
    wheel = make_wheel(
        folder / "wheels",
        name,
        version + f"+{variant}" * bool(variant),
        tag,
        more.pop("files", {f"{name}.py": f"BUILD = {build}\n"}),
        [f"{need}=={version}" for need in pins] + more.pop("requires", []),
        build=build,
        **more,
    )
    data = wheel.read_bytes()
    return Candidate(
        filename=wheel.name,
        sha256=hashlib.sha256(data).hexdigest(),
        size=len(data),
        origin=wheel,
        night=day(night),
        variants=(Variant(variant),) if variant else None,
        targets=(target_of(python, variant),) if python else (),
        pins=dict.fromkeys(pins, version),
    )


def add(store, *candidates):
    """Publish, and expect no refusal. Returns the file names."""
    listings = publish(store, candidates)
    assert not any(listing.refusal for listing in listings.values()), listings
    return [each.filename for each in candidates]


def night_of(number, pythons, *, variant=None, experimental=(), built=None):
    """A night whose jobs are `pythons[project]`. `built` is the day of a reused version."""
    jobs = [
        Job(
            recipe=project,
            project=project,
            target=target_of(python, variant),
            version=version_of(built or number) + f"+{variant}" * bool(variant),
            settings=Settings(),
            accelerated=bool(variant),
            required=python not in experimental,
        )
        for project, its_pythons in pythons.items()
        for python in its_pythons
    ]
    return Run(Plan(night=day(number), frozen_at=now(), jobs=tuple(jobs)), {})


def run_night(store, folder, number, pythons, *, failing=(), **options):
    """Publish a night in which `app` pins `core`. `failing` are like `core/cp311`."""
    night = night_of(number, pythons, **options)
    nightly.begin(store, night.plan)
    wheels = [
        candidate(
            folder,
            project,
            number,
            python=python,
            variant=options.get("variant"),
            pins=["core"] * (project == "app"),
        )
        for project, its_pythons in pythons.items()
        for python in its_pythons
        if f"{project}/{python}" not in failing
    ]
    names = add(store, *wheels)
    nightly.settle(store, night)
    return names


def fetch(url):
    """None if it is not there."""
    try:
        with _OPENER.open(url, timeout=60) as answer:
            return answer.read()
    except HTTPError as error:
        error.close()
    except URLError as error:
        if not isinstance(error.reason, FileNotFoundError):
            raise
    return None


def page_url(store, project, index="nightly/cpu", tree="whl"):
    name = "" if store.slash_keys else {"whl": "index.html", "json": "index.json"}[tree]
    return f"{store.url}{tree}/{index}/{project}/{name}"


def anchors(page):
    """The attributes of each link of an HTML page, by its text."""
    found = {}

    class Parser(HTMLParser):
        attributes = None

        def handle_starttag(self, tag, attrs):
            self.attributes = dict(attrs) if tag == "a" else None

        def handle_data(self, data):
            if self.attributes:
                found[data] = self.attributes

    Parser().feed((page or b"").decode())
    return found


def listed(store, project="core", index="nightly/cpu"):
    """Each file's yank reason or False. The HTML and the JSON page must agree."""
    html = anchors(fetch(page_url(store, project, index)))
    found = {name: link.get("data-yanked", False) for name, link in html.items()}
    page = json.loads(fetch(page_url(store, project, index, "json")) or '{"files": []}')
    reasons = {file["filename"]: file["yanked"] for file in page["files"]}
    assert {name: why == "" or why for name, why in found.items()} == reasons
    return found


def pinned(store, night=None, variant="cpu"):
    """The lines of a constraints file; without a night, of the stable one."""
    text = fetch(store.url + layout.constraints(night and day(night), variant))
    return text and [line for line in text.decode().splitlines() if not line.startswith("#")]


def assert_installable(store, projects=("core", "app"), indexes=("nightly/cpu", "complete/cpu")):
    """Every link answers with the bytes of its hash, and every pin is on the same index."""
    for index in indexes:
        links = {project: _checked_links(store, project, index) for project in projects}
        for name, metadata in (item for found in links.values() for item in found.items()):
            tags = parse_wheel_filename(name)[3]
            for pin in map(Requirement, parse_email(metadata)[0].get("requires_dist", [])):
                offers = map(parse_wheel_filename, links[pin.name])
                assert any(
                    pin.specifier.contains(version, prereleases=True)
                    and _pythons(tags) == _pythons(its_tags)
                    for _, version, _, its_tags in offers
                ), f"{index} lists {name} without {pin}"


def _pythons(tags):
    return {tag.interpreter for tag in tags}


def _checked_links(store, project, index):
    found = {}
    url = page_url(store, project, index)
    for name, link in anchors(fetch(url)).items():
        address, _, sha256 = urljoin(url, link["href"]).partition("#sha256=")
        assert _hash(fetch(address)) == sha256, f"{index}: {name}"
        found[name] = fetch(f"{address}.metadata")
        assert f"sha256={_hash(found[name])}" == link["data-core-metadata"]
    url = page_url(store, project, index, "json")
    for file in json.loads(fetch(url) or '{"files": []}')["files"]:
        if file["filename"] not in found:
            assert _hash(fetch(urljoin(url, file["url"]))) == file["hashes"]["sha256"]
    return found


def _hash(data):
    return data and hashlib.sha256(data).hexdigest()
