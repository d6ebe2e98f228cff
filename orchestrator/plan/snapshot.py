"""A checkout as one archive in the store."""

import tarfile
from pathlib import Path, PurePosixPath

from orchestrator.plan.sources import Checkout
from orchestrator.store.base import Store

# These name the URLs that were fetched, or run code.
_PRIVATE_GIT_PARTS = {"FETCH_HEAD", "logs", "hooks"}


def pack(checkout: Checkout, archive: Path) -> None:
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        for path in sorted(checkout.root.iterdir()):
            tar.add(path, path.name, filter=_public)


def upload(store: Store, checkout: Checkout, scratch: Path) -> None:
    archive = scratch / f"{checkout.source.digest}.tar.gz"
    pack(checkout, archive)
    store.upload(checkout.source.snapshot, archive)
    archive.unlink()


def _public(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    parts = PurePosixPath(member.name).parts
    if parts[0] == ".git" and parts[-1] in _PRIVATE_GIT_PARTS and "refs" not in parts:
        return None
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
