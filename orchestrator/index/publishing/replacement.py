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
    by_version = catalog.by_version()
    yanked: list[File] = []
    for version in versions:
        same = by_version[Version(version.public)]
        yanked += _replaced([f for f in same if f.live and f.name.version == version], arrivals)
    return catalog.with_files(yanked)


def _replaced(live: Sequence[File], arrivals: Mapping[str, str]) -> Iterator[File]:
    for old in live:
        newer = [
            file
            for file in live
            if file.name.build > old.name.build and tags.overlap(file.name.tags, old.name.tags)
        ]
        involved = any(file.filename in arrivals for file in (old, *newer))
        if newer and involved and not Coverage(newer).lacks(old):
            name = max(newer, key=lambda file: file.name.build).filename
            reason = ": ".join(filter(None, [f"replaced by {name}", arrivals.get(name)]))
            yield old.replace(yanked=Yank.made(reason, replaced_by=name))


def without_superseded(catalog: Catalog, files: Iterable[File]) -> list[File]:
    """`files` less the yanked ones whose place a rebuild has taken, before their yank or after."""
    by_version = catalog.by_version()

    def is_superseded(old: File) -> bool:
        newer = [
            file
            for file in by_version[Version(old.public_version)]
            if file.version == old.version and file.name.build > old.name.build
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
