"""Choose a nightly's version: the last night's if nothing has changed, and otherwise a new one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config
from orchestrator.errors import UsageError
from orchestrator.index import lookup
from orchestrator.model.job import Job, Part
from orchestrator.model.plan import Plan, PlannedRecipe, Run
from orchestrator.model.record import BUILT
from orchestrator.model.run_id import RunId
from orchestrator.plan import versions
from orchestrator.plan.inputs import PlannedInputs
from orchestrator.plan.jobs.draft import Draft, share_wheels
from orchestrator.plan.jobs.pinning import needed_recipes
from orchestrator.plan.past import Past
from orchestrator.plan.purposes import as_frozen
from orchestrator.plan.sources.reader import Reading
from orchestrator.plan.versions import heading_for
from orchestrator.store.base import Store
from orchestrator.text.logs import log

_USE_TIME = (
    'set `version.scheme = "time"`, or keep the version and its requirements with '
    "`nightwheel rebuild {name} --fresh-source`"
)
_CHANGED: dict[Part, str] = {
    "source": "its source changed",
    "settings": "its settings changed",
    "variables": "a variable of its pool, or one that is passed on, changed",
    "upstreams": "an upstream changed",
    "needs": "what it needs changed",
}


def require_rerun_versions(config: Config) -> None:
    """Refuse `--again` where no recipe could get a second version in a day."""
    if all(recipe.version.scheme == "date" for recipe in config.recipes.values()):
        advice = _USE_TIME.format(name=next(iter(config.recipes)))
        raise UsageError(f"--again: the scheme `date` has one version a day; {advice}")


def kept_today(run_id: RunId, past: Past, recipe: Recipe) -> Reading | None:
    """In a rerun, the day's earlier source of a recipe that has only one version a day."""
    if not (run_id.purpose.follows_last_run and run_id.serial and recipe.version.scheme == "date"):
        return None
    last = past.last_plan(recipe.name)
    return as_frozen(last, recipe.name) if last and last.night.day == run_id.day else None


@dataclass
class NightlyVersions:
    """Chooses the versions of one night's recipes. With `force` none is kept."""

    config: Config
    store: Store
    night: RunId
    past: Past
    force: bool
    #: The recipes that `object_to` has found, each with the reason.
    _objections: dict[str, str] = field(default_factory=dict)

    def choose(self, draft: Draft, name: str, jobs: Sequence[Job]) -> PlannedRecipe:
        """The draft's recipe with its version. One that joins a frozen project takes that one's."""
        recipe = draft.recipes[name]
        if recipe.declared and (last := self.past.last_plan(name)):
            recipe = self._kept(draft, name, jobs) or self._raised(name, recipe)
            draft.notes += _warnings(name, recipe, jobs, last)
        for other in (draft.recipes[each] for each in sorted(draft.frozen)):
            same = (other.project, other.declared) == (recipe.project, recipe.declared)
            if same and other.version != recipe.version and not (other.error or recipe.error):
                version = {"version": other.version, "built_on": other.built_on}
                return recipe.replace(**version, reused_from=None)
        return recipe

    def object_to(self, draft: Draft) -> bool:
        """Whether a recipe kept its version although, with the whole draft known, it must not.

        If so the night is to be drafted again, and `choose` will then give it a new one.
        """
        new = {n: r for n, r in draft.recipes.items() if n not in draft.frozen and not r.error}
        found = {}
        for name, recipe in new.items():
            last = self.past.last_plan(name) if recipe.reused_from else None
            if not last or name in self._objections:
                continue
            if (pins := _pins(name, draft.jobs.values())) and pins != _pins(name, last.jobs):
                found[name] = "what it pins has changed"
            elif len({r.built_on for r in new.values() if r.project == recipe.project}) > 1:
                found[name] = f"another recipe of {recipe.project} has a new version"
        self._objections |= found
        return bool(found)

    def _kept(self, draft: Draft, name: str, jobs: Sequence[Job]) -> PlannedRecipe | None:
        """The recipe with its last night's version, if it can keep that."""
        if self.force or not (last := self.past.last_night(name)):
            return None
        if reason := self._objections.get(name) or self._reason_to_build(draft, name, jobs, last):
            log.info("building anew", recipe=name, why=reason)
            return None
        old = last.plan.recipes[name]
        kept = {"version": old.version, "built_on": old.built_on, "reused_from": last.plan.night}
        return draft.recipes[name].replace(**kept)

    def _reason_to_build(
        self, draft: Draft, name: str, jobs: Sequence[Job], last: Run
    ) -> str | None:
        new, old = draft.recipes[name], last.plan.recipes[name]
        if (self.night.day - old.built_on.day).total_seconds() >= self.config.site.reuse.max_age:
            return f"its wheels are from {old.built_on}"
        if _content(new) != _content(old):
            return _CHANGED["source"]
        for need in sorted(needed_recipes(jobs)):
            # Under the scheme `project`, new wheels may have the old version.
            now, was = draft.recipes[need], last.plan.recipes.get(need)
            if not was or (now.version, now.built_on) != (was.version, was.built_on):
                return f"{need} has a new version"
        pools, own = self.config.site.pools, {job.id: job for job in share_wheels(jobs, ())}
        tonight = PlannedInputs(draft.recipes, draft.jobs | own, pools)
        planned = PlannedInputs(last.plan.recipes, last.jobs, pools)
        # Each machine tries an sdist on another target, so only wheels are compared.
        for job in (job for job in jobs if job.id in last.jobs and not job.is_sdist):
            made = last.record(last.jobs[job.id]).listed
            part = tonight[job.id].change_from((made and made.inputs) or planned[job.id])
            # Reused, it would be green without a known upstream, and not follow one that arrives.
            if part or (made and job.blocked and job.blocked.kind == "upstream"):
                return _CHANGED[part or "upstreams"]
            if unknown := tonight.unknown(job):
                return (
                    f"another machine passes on {unknown[0]}, which may have changed; set it here "
                    "too, or name it under build.volatile-env"
                )
        if (new.scheme, heading_for(new.version)) != (old.scheme, heading_for(old.version)):
            return f"its version is now made otherwise: {new.version}"
        if not any(record.listed for job, record in last if job.recipe == name):
            return "its last night has no wheel"
        return None

    def _raised(self, name: str, new: PlannedRecipe) -> PlannedRecipe:
        """The recipe, which in a rerun has a version above the day's earlier ones.

        Raises UsageError if its version scheme cannot give one.
        """
        last = self.past.last_night(name) if self.night.serial else None
        if not last or last.plan.night.day != self.night.day:
            return new
        old, new = last.plan.recipes[name], new.replace(built_on=self.night)
        if new.scheme == "time":
            projects = {new.project, *(job.project for job in last.plan.jobs if job.recipe == name)}
            taken = [v for project in projects for v in lookup.versions(self.store, project)]
            return new.replace(version=versions.above(new.version, [Version(old.version), *taken]))
        has_wheels = any(record.state in BUILT for job, record in last if job.recipe == name)
        if Version(new.version) > Version(old.version) or not has_wheels:
            return new
        if new.scheme == "date":
            problem = f"{name} must be built anew, and its scheme `date` has one version a day"
            raise UsageError(f"--again: {problem}; {_USE_TIME.format(name=name)}")
        if new.source.digest != old.source.digest:
            problem = f"the source of {name} changed, and its version is not above {old.version}"
            raise UsageError(f"--again: {problem}; raise it, or {_USE_TIME.format(name=name)}")
        return new


def _warnings(name: str, new: PlannedRecipe, jobs: Sequence[Job], last: Plan) -> Iterator[str]:
    """What people should know about how a recipe differs from its last night."""
    old = last.recipes[name]
    if Version(new.version) < Version(old.version):
        yield (
            f"{name}: version {new.version} is lower than {old.version} of {last.night}, "
            "so installers will keep choosing the older nightly"
        )
    if new.version == old.version and not new.reused_from and _content(new) != _content(old):
        yield (
            f"{name}: its source changed and its version is still {new.version}, so the new "
            "wheels replace the old by their build number, and `install -U` passes over them"
        )
    archs = {job.id: job.settings.archs for job in last.jobs if job.recipe == name}
    for job in jobs:
        kept = {(arch.name, ptx) for arch in job.settings.archs for ptx in (False, arch.ptx)}
        for arch in archs.get(job.id, ()):
            if (arch.name, arch.ptx) not in kept:
                yield f"{name}: {job.target.variant} dropped {arch}, which {last.night} had"


def _pins(name: str, jobs: Iterable[Job]) -> set[frozenset[tuple[str, str]]]:
    """The different sets of pins that the recipe's jobs have."""
    return {frozenset(job.pins.items()) for job in jobs if job.recipe == name}


def _content(recipe: PlannedRecipe) -> object:
    return recipe.project, recipe.declared, recipe.source.digest, recipe.source.subdirectory
