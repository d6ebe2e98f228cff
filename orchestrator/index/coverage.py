"""Which targets a set of files serves, and so which file takes the place of which."""

from collections.abc import Iterable
from functools import cache

from packaging.version import Version

from orchestrator.index import tags
from orchestrator.index.catalog import Catalog, File
from orchestrator.model.accelerator import Variant

_EVERY_VARIANT = "*"


class Coverage:
    """The targets that a set of wheels serves.

    A night's wheel serves the targets it was built for; any other, all that its tags allow.
    """

    def __init__(self, files: Iterable[File] = ()) -> None:
        self._served: set[str] = set()
        self._reached: set[str] = set()
        self._seen: set[object] = set()
        for file in files:
            self.add(file)

    def add(self, file: File) -> None:
        """Count a wheel among those that serve targets."""
        if _shape(file) not in self._seen:
            self._seen.add(_shape(file))
            self._reached |= _reach(file)
        self._served |= _built_for(file) or _reach(file)

    def serves(self, target: str) -> bool:
        """Whether one of the wheels serves the target."""
        return _is_in(target, self._served)

    def reaches(self, target: str) -> bool:
        """Whether the tags of some file let it be installed on the target."""
        return _is_in(target, self._reached)

    def lacks(self, file: File) -> set[str]:
        """The targets that only `file` serves."""
        if _shape(file) in self._seen:
            return set()
        if not file.targets:
            return {target for target in _reach(file) if not _is_in(target, self._reached)}
        return {
            target
            for target in file.targets
            if not self.serves(target if file.variants else _everywhere(target))
        }


def _shape(file: File) -> object:
    return tags.places(file.name.tags), file.variants, file.built_as


def _reach(file: File) -> frozenset[str]:
    return _targets(tags.places(file.name.tags), file.variants or (_EVERY_VARIANT,))


@cache
def _targets(places: frozenset[tags.PythonPlatform], variants: tuple[str, ...]) -> frozenset[str]:
    return frozenset("-".join((*place, variant)) for place in places for variant in variants)


def _built_for(file: File) -> set[str]:
    return {target if file.variants else _everywhere(target) for target in file.targets}


def _everywhere(target: str) -> str:
    """The target under any accelerator. Wheels for the values of an axis stay apart."""
    place, _, variant = target.rpartition("-")
    return f"{place}-{'.'.join([_EVERY_VARIANT, *Variant(variant).parts[1:]])}"


def _is_in(target: str, targets: set[str]) -> bool:
    under_all = f"{target.rpartition('-')[0]}-{_EVERY_VARIANT}"
    return target in targets or under_all in targets or _everywhere(target) in targets


def succeeds(new: File, old: File) -> bool:
    """Whether `new` is a later build of the same version and channel, for a shared place."""
    is_later = new.name.version == old.name.version and new.name.build > old.name.build
    return is_later and new.channel == old.channel and tags.overlap(new.name.tags, old.name.tags)


def successor(old: File, others: Iterable[File]) -> File | None:
    """The newest of the later builds among `others`, if together they serve all that `old` does."""
    newer = [file for file in others if not file.unlisted and succeeds(file, old)]
    if not newer or Coverage(newer).lacks(old):
        return None
    return max(newer, key=lambda file: file.name.build)


def without_superseded(catalog: Catalog, files: Iterable[File]) -> list[File]:
    """`files` less the yanked ones whose place a rebuild has taken, before their yank or after."""
    by_version = catalog.by_version()
    return [
        file
        for file in files
        if not file.replaced
        if not (file.yanked and successor(file, by_version[Version(file.public_version)]))
    ]
