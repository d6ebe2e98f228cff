"""Which indexes answer a question, and in what order."""

from dataclasses import dataclass, replace
from typing import Self

from orchestrator.availability.demands import Demands
from orchestrator.availability.indexes import VARIANT, Index
from orchestrator.availability.question import Question
from orchestrator.errors import UnreachableError, UsageError
from orchestrator.model.accelerator import CPU, Variant
from orchestrator.model.channels import NIGHTLY
from orchestrator.network.fetch import Fetcher
from orchestrator.network.index_settings import IndexEntry, IndexSettings, UvIndexes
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
    #: Those that were given as flags, and so may be mistyped.
    typed: tuple[Index, ...] = ()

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
    if "" in map(str.strip, (*named, *question.extra_indexes, *question.find_links)):
        raise UsageError("--index, --extra-index-url or --find-links is empty")
    links: list[str]
    entries, links, merged = [IndexEntry(url) for url in named], [], False
    declared = UvIndexes.combined(demands.declared)
    if not named:
        entries, links, merged = _usual(demands, declared, settings)
    if question.extra_indexes:
        entries, merged = [*entries, *map(IndexEntry, question.extra_indexes)], True
    links = [*question.find_links, *demands.find_links, *links]
    changed = (
        *(named, declared, question.extra_indexes, question.find_links, settings.from_uv),
        *(demands.index, demands.extra_indexes, demands.find_links, demands.no_index),
    )
    typed = [url for url in (*question.indexes, *question.extra_indexes) if url != DEFAULT]
    return Sources(
        indexes=tuple(dict.fromkeys(Index.open(e.url, fetcher, flat=e.flat) for e in entries)),
        flat=tuple(dict.fromkeys(Index.open(url, fetcher, flat=True) for url in links)),
        merged=question.merge_indexes or merged,
        known_to_pip=not any(changed),
        typed=tuple(Index.open(url, fetcher) for url in typed),
    )


def _usual(
    demands: Demands, declared: UvIndexes, settings: IndexSettings
) -> tuple[list[IndexEntry], list[str], bool]:
    """The indexes, the find-links, and whether the indexes are merged."""
    main = IndexEntry(demands.index or settings.main_index)
    none = demands.no_index or settings.no_index
    if declared or settings.from_uv:
        uv = UvIndexes.combined([declared, settings.uv])
        main = main if demands.index else uv.default or main
        entries = [*map(IndexEntry, demands.extra_indexes), *uv.extra, main]
        entries = [] if none or uv.no_index else [e for e in entries if not e.explicit]
        return entries, list(uv.find_links), bool(uv.merged)
    # pip passes over a folder in its settings that does not exist, and so must its stand-in.
    kept = [u for u in settings.extra_indexes if not (path := local_path(u)) or path.exists()]
    extra = [*demands.extra_indexes, *(() if demands.index else kept)]
    return [] if none else [main, *map(IndexEntry, extra)], list(settings.find_links), True


def _store_index(location: str, channel: str, fetcher: Fetcher) -> str:
    """The URL of a store's index for a channel.

    A bucket is read with the user's AWS keys if they work, and otherwise as the public does.
    """
    pages = f"whl/{channel}/{VARIANT}/"
    if location.startswith(("http://", "https://")):
        return f"{location.rstrip('/')}/{pages}"
    from orchestrator.store.location import open_store

    store = open_store(location)
    root = fetcher.admit(store.url.rstrip("/") + "/")
    if not local_path(root):
        home = f"whl/{NIGHTLY}/{CPU}/"
        try:
            store.get(home)
            fetcher.mount(root, store)
        except (UnreachableError, UsageError):
            if fetcher.get(root + home) is None:
                raise
    return root + pages
