"""A release is its tag: find each version's tag, and refuse a commit that the tags contradict."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from packaging.version import Version

from orchestrator.config.load import Config
from orchestrator.errors import RefusedError, UsageError
from orchestrator.model.job import Source
from orchestrator.plan import versions
from orchestrator.plan.sites import known_projects
from orchestrator.plan.sources import fetching, origins
from orchestrator.plan.sources.git import Repository
from orchestrator.plan.sources.origins import sharing_source
from orchestrator.store.base import Store


@dataclass(frozen=True)
class Tag:
    """A git tag that names a release."""

    name: str
    version: Version
    commit: str


class ReleaseTags:
    """What the repositories' tags say, now, of the `wanted` version of each recipe."""

    def __init__(self, store: Store, config: Config, wanted: Mapping[str, str]) -> None:
        self._config, self._projects = config, known_projects(store, config)
        self._wanted = {n: Version(text) for n, text in wanted.items() if n in config.recipes}
        self._listed: dict[str, dict[str, str]] = {}

    def is_in_git(self, name: str) -> bool:
        """Whether the recipe's source is a repository, or a folder that one tracks."""
        recipe = self._config.recipes[name]
        return origins.repository_of(recipe.followed, recipe.path)[0] == "git"

    def refs(self, names: Collection[str], remedy: str) -> dict[str, str]:
        """Each recipe's tag. Raises UsageError unless all of one repository have one commit."""
        found: dict[str, Tag] = {}
        for name in names:
            if not (own := self._own(name)):
                raise UsageError(f"{name} has no tag for {self._wanted[name]}; {remedy}")
            own[:0] = [found[n] for n in sharing_source(self._config, name) if n in found]
            if other := next((tag for tag in own if tag.commit != own[0].commit), None):
                raise UsageError(
                    f"the tags {own[0].name} and {other.name} are on different commits of one "
                    f"repository; release one at a time, or choose with --ref {name}=TAG"
                )
            found[name] = own[0]
        return {name: tag.name for name, tag in found.items()}

    def require(self, sources: Mapping[str, Source], remedy: str) -> None:
        """Refuse a commit if its version's tag lies elsewhere, or it is another release's."""
        for name in (name for name in self._wanted if name in sources):
            commit = sources[name].followed.commit
            if commit and (problem := self._against(name, commit)):
                what = f"{name}=={self._wanted[name]} would be the commit {commit[:12]}"
                raise RefusedError(f"{what}, but {problem}; {remedy}, or give --force")

    def _against(self, name: str, commit: str) -> str | None:
        if own := self._own(name):
            is_elsewhere = all(tag.commit != commit for tag in own)
            return f"its tag {own[0].name} is on {own[0].commit[:12]}" if is_elsewhere else None
        wanted = self._wanted[name]
        for tag in (tag for tag in self._tags(name) if tag.commit == commit):
            is_candidate = tag.version.is_prerelease and Version(tag.version.base_version) == wanted
            # The tag of a sibling that is released from the same commit contradicts nothing.
            is_siblings = any(
                tag.version == self._wanted.get(other)
                for other in sharing_source(self._config, name)
            )
            if not (is_candidate or is_siblings):
                return f"that is tagged {tag.name}"
        return None

    def _own(self, name: str) -> list[Tag]:
        return [tag for tag in self._tags(name) if tag.version == self._wanted[name]]

    def _tags(self, name: str) -> list[Tag]:
        recipe = self._config.recipes[name]
        if not self.is_in_git(name):
            return []
        table = origins.source_at(recipe.followed, recipe.path, "HEAD")
        url = origins.git_url(table, recipe.path)
        if url not in self._listed:
            with fetching.scratch_folder() as scratch:
                self._listed[url] = Repository(scratch, url).tags_on_server()
        commits = self._listed[url]
        folder, names = origins.folder_name(table.subdirectory), (name, *self._projects[name])
        wanted = self._wanted[name]
        found = versions.releases_in(commits, names, folder, wanted, wanted.pre == ("a", 0))
        return [Tag(tag, version, commits[tag]) for tag, version in found.items()]
