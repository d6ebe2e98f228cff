"""A store as somebody without credentials reads it. Only the listing of its keys is privileged."""

import email
import hashlib
import html
import io
import json
import re
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

import urllib3

_PARTS = ("whl/", "files/", "status/", "constraints/")
_PAGE = re.compile(r"whl/((?:commit/\w+|nightly|complete|test|release)/[^/]+)/([^/]+)/index\.html")
_REPORT = re.compile(r"status/nights/([^/]+)/night\.json")
_PICKER = re.compile(r'id="wheels">(.*?)</script>', re.DOTALL)


@dataclass(frozen=True)
class Link:
    key: str
    sha256: str
    yanked: bool
    taken_in: str | None


class File:
    def __init__(self, data):
        self.data, self.sha256 = data, hashlib.sha256(data).hexdigest()

    @cached_property
    def members(self):
        with zipfile.ZipFile(io.BytesIO(self.data)) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist()}

    def text(self, name):
        """Of the member whose name ends so; empty if there is none."""
        return next((data.decode() for n, data in self.members.items() if n.endswith(name)), "")

    def header(self, member, name):
        return email.message_from_string(self.text(f".dist-info/{member}")).get_all(name, [])


class Public:
    """`refresh` reads what has changed, and leaves its keys in `changed`.

    `pages` holds the links by index, project and file name. `reports` holds each run's
    night.json, and `pickers` the data of its page's Install form.
    """

    def __init__(self, store):
        self.url, self.data, self.changed = store.url, {}, []
        self.pages, self.reports, self.pickers = {}, {}, {}
        self._store, self._stamps, self._parsed = store, {}, {}
        self._http = urllib3.PoolManager(timeout=60)

    def close(self):
        self._http.clear()

    def refresh(self):
        entries = (entry for part in _PARTS for entry in self._store.list(part))
        stamps = {entry.key: entry.stamp for entry in entries if not entry.key.endswith("/")}
        self.changed = [key for key in stamps if stamps[key] != self._stamps.get(key)]
        self.data = {key: self.data.get(key) for key in stamps}
        for key in self.changed:
            self.data[key] = self.get(key)
            self._parsed.pop(key, None)
        self._stamps, self.pages, self.reports, self.pickers = stamps, {}, {}, {}
        for key in stamps:
            if found := _PAGE.fullmatch(key):
                self.pages[found[1], found[2]] = self._parse(key, self._links)
            elif found := _REPORT.fullmatch(key):
                self.reports[found[1]] = self.json(key)
                if (page := key.replace("night.json", "index.html")) in stamps:
                    self.pickers[found[1]] = self._parse(page, self._picker)

    def get(self, key):
        if self.url.startswith("file:"):
            return Path(self._store.location, key).read_bytes()
        answer = self._http.request("GET", self.url + quote(key))
        assert answer.status == 200, f"{key} answers {answer.status}"
        return answer.data

    def json(self, key):
        return self._parse(key, lambda key: json.loads(self.data[key]))

    def file(self, key):
        assert key in self.data, f"{key} is named, and is not there"
        return self._parse(key, lambda key: File(self.data[key]))

    def links(self):
        """The index, the project, the file's name and the link, for all that is listed."""
        for (index, project), links in self.pages.items():
            yield from ((index, project, name, link) for name, link in links.items())

    def live(self, index, project):
        links = self.pages.get((index, project), {})
        return {name: link for name, link in links.items() if not link.yanked}

    def _parse(self, key, parse):
        if key not in self._parsed:
            self._parsed[key] = parse(key)
        return self._parsed[key]

    def _links(self, key):
        links = {}
        for text, name in re.findall(r"<a ([^>]*)>([^<]*)</a>", self.data[key].decode()):
            facts = dict(re.findall(r'([\w-]+)="([^"]*)"', text))
            url, _, sha256 = html.unescape(facts["href"]).partition("#sha256=")
            marks = "data-yanked" in facts, facts.get("data-nightwheel-taken-in")
            links[name] = Link(unquote(urljoin(f"/{key}", url))[1:], sha256, *marks)
        return links

    def _picker(self, key):
        """By recipe and target, the texts that the page's script shows. Older pages have none."""
        found = _PICKER.search(self.data[key].decode())
        data = json.loads(found[1]) if found else {}
        return {
            (recipe, target): {n: " ".join(data["texts"][i] for i in wheel[n]) for n in wheel}
            for recipe, own in (data["recipes"] if "texts" in data else {}).items()
            for target, wheel in own["wheels"].items()
        }
