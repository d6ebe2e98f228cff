"""What each index lists. An index is `<channel>/<variant>`, a folder below `whl/` and `json/`."""

from collections import defaultdict
from collections.abc import Iterable

from orchestrator.index.catalog.document import Catalog, File
from orchestrator.model.channels import COMPLETE, NIGHTLY

#: Every project has a page in these, under every variant. In others it has one once it has a file.
STANDING = (NIGHTLY, COMPLETE)


def indexes(variants: Iterable[str]) -> list[str]:
    """The standing indexes of these variants."""
    return [f"{channel}/{variant}" for variant in variants for channel in STANDING]


def is_standing(index: str) -> bool:
    """Whether every project has a page in the index."""
    return index.rpartition("/")[0] in STANDING


def files_by_index(catalog: Catalog) -> dict[str, list[File]]:
    """The files, yanked ones too, of each index in which the project has a page."""
    by_channel, complete = defaultdict(list), set(catalog.complete)
    for file in catalog.files:
        for channel in () if file.unlisted else file.channels:
            # From an sdist pip would compile a target that failed, and pass over yesterday's wheel.
            if channel != NIGHTLY or not file.is_sdist:
                by_channel[channel].append(file)
            if channel == NIGHTLY and file.public_version in complete:
                by_channel[COMPLETE].append(file)
    found: dict[str, list[File]] = {i: [] for i in (*indexes(catalog.variants), *catalog.pages)}
    for channel, files in by_channel.items():
        for variant in catalog.variants:
            if under := [file for file in files if file.is_under(variant)]:
                found[f"{channel}/{variant}"] = under
    return found
