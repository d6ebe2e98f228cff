"""A higher build number replaces a file, for pip and for uv."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.version import Version

from orchestrator.index.catalog import tags
from orchestrator.index.catalog.coverage import Coverage
from orchestrator.index.catalog.document import Catalog, File, Yank


def yank_replaced(catalog: Catalog, arrivals: Mapping[str, str]) -> Catalog:
    """Yank what the files that just arrived replace, and those of them that came too late.

    `arrivals` gives each one's reason by file name.
    """
    versions = {tags.parse(name).version for name in arrivals}
    by_version = catalog.by_version(all_files=True)
    changed: list[File] = []
    for version in versions:
        same = [f for f in by_version[Version(version.public)] if f.name.version == version]
        same = [_with_loans(file, same) if file.filename in arrivals else file for file in same]
        changed += (*same, *_replaced([file for file in same if file.live], arrivals))
    return catalog.with_files(changed)


def _with_loans(new: File, same_version: Sequence[File]) -> File:
    """The commits' indexes that had the earlier build need this one in its place."""
    earlier = (file for file in same_version if file.lent and _succeeds(new, file))
    loans = {channel: run for file in earlier for channel, run in file.lent.items()}
    return new.replace(lent=loans | new.lent) if loans else new


def _succeeds(new: File, old: File) -> bool:
    is_later = new.name.build > old.name.build and new.channel == old.channel
    return is_later and tags.overlap(new.name.tags, old.name.tags)


def _replaced(live: Sequence[File], arrivals: Mapping[str, str]) -> Iterator[File]:
    for old in live:
        newer = [file for file in live if _succeeds(file, old) and not old.promoted]
        involved = any(file.filename in arrivals for file in (old, *newer))
        if newer and involved and not Coverage(newer).lacks(old):
            name = max(newer, key=lambda file: file.name.build).filename
            reason = ": ".join(filter(None, [f"replaced by {name}", arrivals.get(name)]))
            yield old.replace(yanked=Yank.made(reason, replaced_by=name))


def without_superseded(catalog: Catalog, files: Iterable[File]) -> list[File]:
    """`files` less the yanked ones whose place a rebuild has taken, before their yank or after."""
    by_version = catalog.by_version(all_files=True)

    def is_superseded(old: File) -> bool:
        newer = [
            file
            for file in by_version[Version(old.public_version)]
            if file.version == old.version and _succeeds(file, old)
        ]
        return old.replaced or bool(old.yanked and newer and not Coverage(newer).lacks(old))

    return [file for file in files if not is_superseded(file)]


def shown(files: Sequence[File]) -> list[File]:
    """The files of one page, less each yanked one that could win against a live one.

    Under `==` uv does not look at a yank until it has ranked the files of a version.
    """
    rivals: dict[str, list[File]] = {file.version: [] for file in files if file.yanked}
    for file in files:
        if file.version in rivals and not file.yanked:
            rivals[file.version].append(file)
    return [
        file
        for file in files
        if not file.yanked or not any(_may_win(file, live) for live in rivals[file.version])
    ]


def _may_win(yanked: File, live: File) -> bool:
    return tags.overlap(yanked.name.tags, live.name.tags) and tags.may_outrank(
        yanked.name, live.name
    )
