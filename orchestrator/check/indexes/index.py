"""One package index: what its URL tells, what it lists, and whether it is an index at all."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, get_args

from orchestrator.check.indexes import pages
from orchestrator.check.indexes.releases import Release, RemoteFile, group
from orchestrator.check.question import Channel
from orchestrator.errors import FormatError, UnreachableError, UsageError
from orchestrator.model.accelerator import Variant
from orchestrator.model.channels import RELEASE
from orchestrator.network.fetch import DeniedError, Fetcher
from orchestrator.network.urls import as_url, local_path
from orchestrator.store import layout

if TYPE_CHECKING:
    from orchestrator.model.status import ProjectStatus

VARIANT = "{variant}"
_STORE_PAGES = re.compile(
    r"(.*/)(?:whl|json)/(?:(?P<night>nightly|complete)|test|release|commit/[0-9a-f]+)/(?P<variant>[^/]+)/"
)
_NIGHTLY = re.compile(r"[/.-]nightl(y|ies)[/.-]")
_ACCELERATOR = re.compile(r".*/(cpu|xpu|cu\d{3}|rocm\d+(?:\.\d+){1,2})/")

_CHANNELS = get_args(Channel)
_IN_STORE = re.compile(r"(.*/)(whl|json|status|constraints|files)/(.*)")
_RIGHT = re.compile(rf"(?:{'|'.join(_CHANNELS)}|commit/\w+)/[^/]+/")


@dataclass(frozen=True)
class Index:
    """A package index, by its URL.

    `url` holds no credentials. A `flat` one lists all files together, as for `--find-links`.
    """

    url: str
    flat: bool = False
    #: A folder that must exist. A variant's own folder need not: it may have no wheels yet.
    anchor: str = ""

    @classmethod
    def open(cls, location: str, fetcher: Fetcher, *, flat: bool = False) -> Self:
        """The index at a URL or folder. Any credentials go to the fetcher."""
        url = fetcher.admit(as_url(location))
        if flat:
            return cls(url, flat=True)
        url = re.sub("%7Bvariant%7D", VARIANT, url, flags=re.IGNORECASE).rstrip("/") + "/"
        store = _STORE_PAGES.fullmatch(url)
        return cls(url, anchor=store[1] if store else url.split(VARIANT)[0].rpartition("/")[0])

    def of(self, variant: Variant) -> Self:
        """The index with a variant in place of `{variant}`."""
        return replace(self, url=self.url.replace(VARIANT, str(variant)))

    @property
    def variant(self) -> Variant | None:
        """The accelerator that the URL ends in."""
        store, other = _STORE_PAGES.fullmatch(self.url), _ACCELERATOR.fullmatch(self.url)
        try:
            return Variant.parse(store["variant"] if store else other[1] if other else "")
        except ValueError:
            return None

    @property
    def is_nightly(self) -> bool:
        """Whether its address shows that it holds nightlies, so that pre-releases count."""
        # Of a folder's path only the end counts; the rest is wherever it happens to lie.
        name = "/" + "/".join(self.url.split("/")[-4:]) if local_path(self.url) else self.url
        if _STORE_PAGES.fullmatch(self.url):
            return self.url.split("/")[-3] != RELEASE
        return bool(_NIGHTLY.search(name))

    def files(self, project: str, fetcher: Fetcher) -> list[RemoteFile]:
        """The files that it lists for a project; none if it lacks the project."""
        return [file for release in self.releases(project, fetcher) for file in release.files]

    def releases(self, project: str, fetcher: Fetcher) -> list[Release]:
        """The releases that it lists for a project."""
        url = self.url if self.flat else f"{self.url}{project}/"
        if page := fetcher.get(url, accept=pages.ACCEPT, reducer=pages.reducer_for(project)):
            return pages.releases_on(page, project, is_nightly=self.is_nightly)
        if (folder := local_path(url)) and self.flat and folder.is_dir():
            return group(pages.files_in(folder, project), is_nightly=self.is_nightly)
        if (root := local_path(self.anchor)) and not root.is_dir():
            raise UnreachableError(f"cannot read the index {self.url}: there is no folder {root}")
        return []

    def status_url(self, project: str) -> str | None:
        """Where a Nightwheel store would have a project's status; None if no night fills it."""
        store = _STORE_PAGES.fullmatch(self.url)
        return store[1] + layout.project_status(project) if store and store["night"] else None

    def status(self, project: str, fetcher: Fetcher) -> "ProjectStatus | None":
        """A Nightwheel store's status document for a project.

        It is None where none can be read, since other indexes have the same layout of URLs.
        """
        url = self.status_url(project)
        try:
            body = fetcher.get(url) if url else None
            if body is None:
                return None
            from orchestrator.model.status import ProjectStatus
            from orchestrator.store import documents

            return documents.decode(body.url, body.data, ProjectStatus)
        except (DeniedError, FormatError):
            return None


def require_index(index: Index, projects: Iterable[str], fetcher: Fetcher, *, alone: bool) -> None:
    """Raise UsageError if the URL is not a package index, so that nobody waits on a typo.

    It is called for an index that had none of the projects. Some indexes have no front page, so a
    missing one counts only if `alone`, which means that no other index had any project either.
    """
    url = index.url
    # An index that will not answer these further questions has still answered the real ones.
    with suppress(UnreachableError):
        right = _in_store(url, fetcher) or _above_project(url, projects, fetcher)
        if right and right != url:
            raise UsageError(f"{url} is not a package index; use --index '{right}'")
        if (folder := local_path(url)) and any(folder.glob("*.whl")):
            raise UsageError(f"{url} is a folder of wheels, not an index; give it as --find-links")
        is_checked = alone and not right and VARIANT not in url
        if is_checked and all(fetcher.status_of(url + page) == 404 for page in ("", "pip/")):
            raise UsageError(f"there is no package index at {url} (HTTP 404); check the address")


def _in_store(url: str, fetcher: Fetcher) -> str | None:
    """The index that was probably meant, if the URL points into a Nightwheel store."""
    inside = _IN_STORE.fullmatch(url)
    places = [(inside[1], inside[2], inside[3])] if inside else []
    for root, tree, rest in (*places, (url.removesuffix("index.html/"), "", "")):
        home = None if VARIANT in root else fetcher.get(f"{root}whl/nightly/cpu/")
        if home and b"nightwheel:revision" in home.data:
            if tree not in ("whl", "json"):
                return f"{root}whl/nightly/{VARIANT}/"
            right = _RIGHT.match(rest)
            return f"{root}{tree}/{right[0] if right else _nearest(rest)}"
    return None


def _nearest(path: str) -> str:
    from difflib import get_close_matches

    first, second, *_ = (*path.split("/"), "")
    [channel] = get_close_matches(first.lower(), _CHANNELS, n=1) or ["nightly"]
    variant = next((w for w in (second, first) if re.match(r"[cx]pu|cu\d|rocm", w)), VARIANT)
    return f"{channel}/{variant}/"


def _above_project(url: str, projects: Iterable[str], fetcher: Fetcher) -> str | None:
    """The index's URL, if this one is a project's page on it."""
    parent, _, name = url.rstrip("/").rpartition("/")
    if name in projects:
        page = fetcher.get(url, accept=pages.ACCEPT, reducer=pages.reducer_for(name))
        if page and pages.releases_on(page, name, is_nightly=False):
            return parent + "/"
    return None
