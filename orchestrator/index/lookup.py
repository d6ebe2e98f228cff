"""Questions that other parts ask of the index."""

from collections.abc import Iterable

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.index import tags
from orchestrator.index.catalog import read_catalog
from orchestrator.index.removed import removed_files
from orchestrator.model.accelerator import Variant
from orchestrator.model.target import Target
from orchestrator.store import layout
from orchestrator.store.base import Store


def next_build_number(store: Store, project: str, version: str, targets: Iterable[Target]) -> int:
    """Above that of every file, even a deleted one, that installs on any of the targets."""
    project, wanted = canonicalize_name(project), Version(version)
    filenames = [file.filename for file in read_catalog(store, project).files]
    filenames += removed_files(store, project, wanted)
    places = {(target.python.tag, str(target.platform)) for target in targets}
    taken = [
        name.build[0] if name.build else 0
        for name in map(tags.parse, filenames)
        if name.version == wanted and places & tags.places(name.tags)
    ]
    return max(taken, default=-1) + 1


def live_files(store: Store, project: str) -> frozenset[str]:
    """The names of the files that are listed and not yanked."""
    files = read_catalog(store, canonicalize_name(project)).files
    return frozenset(file.filename for file in files if file.live)


def index_url(store: Store, public_url: str | None, channel: str, variant: Variant | str) -> str:
    """What pip and uv are given."""
    return f"{root_url(store, public_url)}{layout.HTML}{channel}/{variant}/"


def root_url(store: Store, public_url: str | None) -> str:
    return f"{public_url.rstrip('/')}/" if public_url else store.url
