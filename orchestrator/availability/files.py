"""A file on an index, and what its name says."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

_SDIST_ENDINGS = (".tar.gz", ".zip", ".tar.bz2", ".tgz", ".tar.xz")


@dataclass(frozen=True, kw_only=True, slots=True)
class RemoteFile:
    """A wheel or an sdist that an index lists.

    `url` holds no credentials. `yanked` is None, or the reason, which may be empty.
    """

    project: str
    version: Version
    filename: str
    url: str
    sha256: str | None = None
    requires_python: str | None = None
    yanked: str | None = None
    has_metadata: bool = False
    metadata_sha256: str | None = None
    size: int | None = None
    upload_time: str | None = None

    @property
    def is_wheel(self) -> bool:
        """Whether it is a wheel."""
        return self.filename.endswith(".whl")

    @property
    def tags(self) -> frozenset[Tag]:
        """A wheel's tags; none for an sdist, or where they cannot be read."""
        return _tags("-".join(self.filename[:-4].split("-")[-3:])) if self.is_wheel else frozenset()

    @property
    def build(self) -> tuple[int, str]:
        """The build tag, as a key that orders wheels which differ in nothing else."""
        parts = self.filename.split("-")
        tag = parts[2] if self.is_wheel and len(parts) == 6 else ""
        rest = tag.lstrip("0123456789")
        return int(tag.removesuffix(rest) or -1), rest

    @property
    def uploaded(self) -> datetime | None:
        """When it was uploaded; None if the index does not say."""
        try:
            time = datetime.fromisoformat(self.upload_time or "")
        except ValueError:
            return None
        return time if time.tzinfo else time.replace(tzinfo=UTC)


def version_in(filename: str, project: str) -> Version | None:
    """The version of a wheel or sdist of `project` (normalised); None for any other file."""
    return as_version(version_text_in(filename, project))


def version_text_in(filename: str, project: str) -> str:
    """The part of a file's name that stands for its version; empty if it is not `project`'s."""
    if "/" in filename or "\\" in filename:
        return ""
    if filename.endswith(".whl"):
        parts = filename.split("-")
        return parts[1] if len(parts) in (5, 6) and _name(parts[0]) == project else ""
    ending = next(filter(filename.endswith, _SDIST_ENDINGS), None)
    parts = filename.removesuffix(ending).split("-") if ending else []
    # Old sdists have hyphens in both the name and the version.
    for cut in range(1, len(parts)):
        if _name("-".join(parts[:cut])) == project:
            return "-".join(parts[cut:])
    return ""


# A page repeats the same few names, versions and tags thousands of times.
_name = lru_cache(maxsize=1024)(canonicalize_name)


@lru_cache(maxsize=65536)
def as_version(text: str) -> Version | None:
    """The version that a part of a file's name spells; None if it is none."""
    try:
        return Version(text.replace("_", "-"))
    except ValueError:
        return None


@lru_cache(maxsize=8192)
def _tags(text: str) -> frozenset[Tag]:
    try:
        return parse_tag(text) if len(text) < 300 else frozenset()
    except ValueError:
        return frozenset()
