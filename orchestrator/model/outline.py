"""A wheel in outline, and what changed from one wheel to another."""

from dataclasses import dataclass, field

from orchestrator.text.words import some


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What a user notices of a wheel. It is small enough to be stored with the job's outcome.

    `files` counts the members outside .dist-info. `modules` counts `extensions` too. `packages`
    counts the modules below each top-level name, and below each of their subpackages. `systems`
    has the least version of glibc, musl or macOS. `lists` has the rest, by `Change.topic`.
    """

    version: str = ""
    files: int = 0
    modules: int = 0
    extensions: int = 0
    packages: dict[str, int] = field(default_factory=dict)
    systems: dict[str, tuple[int, int]] = field(default_factory=dict)
    lists: dict[str, tuple[str, ...]] = field(default_factory=dict)


#: The topics of changes with their titles, the weightiest first.
TOPICS = {
    "python": "Requires-Python",
    "system": "Oldest system",
    "packages": "Packages",
    "extensions": "Extension modules",
    "gpu": "GPU architectures",
    "dependencies": "Dependencies",
    "modules": "Modules",
    "scripts": "Entry points",
    "extras": "Extras",
    "tags": "Tags",
    "needed": "Needed libraries",
    "bundled": "Bundled libraries",
    "size": "Size",
}


@dataclass(frozen=True)
class Change:
    """What a wheel has lost and gained under one topic. A `counted` change has a number of each."""

    topic: str
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    counted: bool = False

    def sentence(self, most: int = 8) -> str:
        """The change in one line, which names at most `most` of each."""
        removed, added = some(self.removed, most), some(self.added, most)
        if self.counted or self.topic in ("python", "system", "size"):
            return f"{TOPICS[self.topic]}: {removed or 'any'} -> {added or 'any'}"
        parts = (removed and f"removed {removed}", added and f"added {added}")
        return f"{TOPICS[self.topic]}: {'; '.join(filter(None, parts))}"
