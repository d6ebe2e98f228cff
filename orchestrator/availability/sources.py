"""Which indexes answer a question, and in what order."""

from dataclasses import dataclass, replace
from typing import Self

from orchestrator.availability.demands import Demands
from orchestrator.availability.indexes import VARIANT, Index
from orchestrator.availability.question import Question
from orchestrator.errors import UnreachableError, UsageError
from orchestrator.model.accelerator import CPU, Variant
from orchestrator.network.fetch import Fetcher
from orchestrator.network.index_settings import IndexSettings
from orchestrator.network.urls import local_path

#: As an index: the one that the user's pip or uv uses.
DEFAULT = "default"


@dataclass(frozen=True, kw_only=True)
class Sources:
    """The indexes that answer a question, in order.

    Unless they are `merged`, the first index that has a project answers for it.
    """

    indexes: tuple[Index, ...]
    flat: tuple[Index, ...] = ()
    merged: bool = False
    #: pip needs no flags to look in the same places.
    known_to_pip: bool = False

    def of(self, variant: Variant) -> Self:
        """The same indexes with a variant in place of `{variant}`."""
        indexes = tuple(index.of(variant) for index in self.indexes)
        return replace(self, indexes=indexes)

    @property
    def variant(self) -> Variant:
        """The accelerator to assume when none is asked for."""
        return next(filter(None, (index.variant for index in self.indexes)), CPU)


def choose_sources(
    question: Question, demands: Demands, settings: IndexSettings, fetcher: Fetcher
) -> Sources:
    """The indexes for a question, from its flags, its files and the user's settings.

    As with pip's --index-url, an index that is named takes the place of the usual one.
    """
    named = [settings.main_index if url == DEFAULT else url for url in question.indexes]
    if question.store is not None:
        named.insert(0, _store_index(question.store, question.channel, fetcher))
    if "" in map(str.strip, named):
        raise UsageError("--index is empty")
    urls = named or _usual(demands, settings)
    links = [*demands.find_links, *(() if named else settings.find_links)]
    changed = demands.index or demands.extra_indexes or demands.find_links or demands.no_index
    return Sources(
        indexes=tuple(dict.fromkeys(Index.open(url, fetcher) for url in urls)),
        flat=tuple(Index.open(url, fetcher, flat=True) for url in links),
        merged=question.merge_indexes or not (named or settings.from_uv),
        known_to_pip=not (named or changed or settings.from_uv),
    )


def _usual(demands: Demands, settings: IndexSettings) -> list[str]:
    if demands.no_index or settings.no_index:
        return []
    # pip passes over a folder in its settings that does not exist, and so must its stand-in.
    kept = [u for u in settings.extra_indexes if not (path := local_path(u)) or path.exists()]
    extra = [*demands.extra_indexes, *(() if demands.index else kept)]
    main = demands.index or settings.main_index
    return [*extra, main] if settings.from_uv else [main, *extra]


def _store_index(location: str, channel: str, fetcher: Fetcher) -> str:
    """A bucket is read with the user's AWS keys if they work, and otherwise as the public does."""
    pages = f"whl/{channel}/{VARIANT}/"
    if location.startswith(("http://", "https://")):
        return f"{location.rstrip('/')}/{pages}"
    from orchestrator.store.location import open_store

    store = open_store(location)
    root = fetcher.admit(store.url.rstrip("/") + "/")
    if not local_path(root):
        home = f"whl/{channel}/{CPU}/"
        try:
            store.get(home)
            fetcher.mount(root, store)
        except (UnreachableError, UsageError):
            if fetcher.get(root + home) is None:
                raise
    return root + pages
