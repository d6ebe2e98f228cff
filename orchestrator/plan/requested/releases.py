"""Plan the run for `release`, or find the run that the same request has begun."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config
from orchestrator.errors import RefusedError, UsageError, choice_hint, suggestion
from orchestrator.index.journal import read_catalog
from orchestrator.model.accelerator import Variant
from orchestrator.model.base import now
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, PlannedRelease
from orchestrator.model.purposes import RELEASE
from orchestrator.model.record import Action
from orchestrator.model.run_id import RunId
from orchestrator.plan import purposes
from orchestrator.plan.matrix import expand
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.requested.borrowing import (
    borrow,
    freeze,
    lacking,
    lender_of,
    lending_release,
    needs_of,
    planner_for,
    release_plans,
)
from orchestrator.plan.requested.tags import ReleaseTags
from orchestrator.plan.sites import known_projects
from orchestrator.plan.sources.origins import (
    at_refs,
    parse_refs,
    require_frozen_from,
    sharing_source,
)
from orchestrator.store import runs
from orchestrator.store.base import Store
from orchestrator.system.environment import who
from orchestrator.text.logs import log


@dataclass(frozen=True, kw_only=True)
class ReleaseRequest:
    """What `release` is asked for.

    A source that `refs` do not name is that of `night`, or else the version's tag. With `force`,
    the tags may disagree.
    """

    versions: Sequence[str]
    night: RunId | None = None
    refs: Sequence[str] = ()
    reason: str = ""
    force: bool = False


def of_release(store: Store, config: Config, request: ReleaseRequest, *, dry_run: bool) -> Plan:
    """The plan of the run that builds these versions."""
    first = RunId.first(now().date(), RELEASE)
    config = purposes.config_for(config, first)
    versions = _versions_asked(store, config, request.versions)
    named = replace(config, recipes={name: config.recipes[name] for name in versions})
    refs = parse_refs(named, [_by_recipe(store, named, text) for text in request.refs])
    tags = ReleaseTags(store, config, versions)

    def existing() -> Plan | None:
        if plan := _unfinished_release(store, versions, request.night):
            require_frozen_from(plan, refs)
            remedy = f"`nightwheel rebuild NAME --fresh-source --date {plan.night}` takes the tag"
            if not request.force:
                require_tags(tags, plan, remedy)
            frozen = (
                f"{n} at {(plan.recipes[n].source.followed.commit or 'its snapshot')[:12]}"
                for n in versions
            )
            log.warning(f"taking up the run {plan.night}, which keeps {', '.join(frozen)}")
        return plan

    if plan := existing():
        return plan
    rest = [name for name in versions if name not in refs]
    night = _source_night(store, request.night, rest) if request.night else None
    if night:
        all_refs = refs | _commits_of_folders(night, filter(tags.is_in_git, rest))
    else:
        all_refs = refs | tags.refs(rest, "push the tag, or name the source with --ref or --date")
    matrix = expand(config, Past(store, first).found_pythons())
    planner = planner_for(store, at_refs(config, all_refs), matrix, first, dry_run)
    if night:
        planner.readings |= {n: purposes.as_frozen(night, n) for n in rest if n not in all_refs}
    planner.read(versions)
    if not request.force:
        sources = {name: read.planned.source for name, read in planner.readings.items()}
        tags.require(sources, "name another source")
    chosen = {name: config.recipes[name].version.unlabelled for name in versions}
    release = PlannedRelease(
        versions=versions,
        request=Action(by=who(), at=now(), reason=request.reason),
        source_night=request.night,
        forced=request.force,
        unlabelled={name: variant for name, variant in chosen.items() if variant},
    )
    seed = _with_released_needs(planner, Plan(night=first, frozen_at=now(), release=release))
    planner = replace(planner, matrix=purposes.matrix_for(seed, planner.matrix, versions))
    foreseen = planner.extend(seed)
    if plan := existing():  # the same request may have frozen its run meanwhile
        return plan
    _require_unlisted(store, foreseen)
    _require_variants(foreseen, release.unlabelled)
    seed = seed.replace(notes=tuple(_release_notes(config, foreseen)))
    return freeze(planner, seed, existing)


def require_tags(tags: ReleaseTags, plan: Plan, remedy: str) -> None:
    """Refuse a frozen release if a tag has since come to contradict it."""
    assert plan.release
    if not plan.release.forced:
        tags.require({name: recipe.source for name, recipe in plan.recipes.items()}, remedy)


def _commits_of_folders(night: Plan, names: Iterable[str]) -> dict[str, str]:
    """The commits of those sources that a night took from a folder."""
    found = {}
    for name in (name for name in names if night.recipes[name].source.followed.kind == "path"):
        source = night.recipes[name].source
        if source.uncommitted or not source.commit:
            raise UsageError(
                f"the run {night.night} took {name} from a folder that may have held uncommitted "
                f"changes; name a commit with --ref {name}=REF"
            )
        found[name] = source.commit
    return found


def _with_released_needs(planner: Planner, seed: Plan) -> Plan:
    assert seed.release
    store, versions, cells = planner.reader.store, seed.release.versions, planner.matrix.cells
    ours = (job for job, cell in cells.items() if cell.recipe in versions and cell.required)
    needed = planner.matrix.with_needs(ours)
    built_against = {need for name in versions for need in planner.config.recipes[name].needs}
    required = {p for read in planner.readings.values() for p in read.dependencies}
    projects = known_projects(store, planner.config)
    for need, job_ids in needs_of(planner, versions).items():
        too = f"release it too, as {need}==VERSION"
        if lender := lender_of(store, seed, need) or lending_release(store, need):
            if new := lacking(planner, lender, need, job_ids & needed):
                raise RefusedError(f"{new[0]} is needed, and its last release lacks it; {too}")
            seed = borrow(seed, lender, need, job_ids)
            if stale := seed.recipes.keys() & versions.keys():
                raise RefusedError(f"{need} was released against another {min(stale)}; {too}")
        elif need in built_against or job_ids & needed or required & {need, *projects[need]}:
            raise RefusedError(
                f"{need} is needed, and a release is not built against a .dev version; {too}"
            )
    return seed


def _by_recipe(store: Store, config: Config, text: str) -> str:
    name, sign, ref = text.partition("=")
    return f"{_recipes_named(store, config, name)[0]}={ref}" if sign else text


def _source_night(store: Store, run_id: RunId, names: Collection[str]) -> Plan:
    if not (plan := runs.read_plan(store, run_id)):
        raise UsageError(f"no night ran on {run_id}; name another, or a source with --ref")
    for name in names:
        if name not in plan.recipes or plan.recipes[name].error:
            raise UsageError(
                f"the run {plan.night} has no source of {name}; name one with --ref {name}=TAG"
            )
    return plan


def _unfinished_release(
    store: Store, versions: Mapping[str, str], source_night: RunId | None
) -> Plan | None:
    for plan in release_plans(store):
        assert plan.release
        theirs = plan.release.versions
        both = [n for n in versions if n in theirs and Version(theirs[n]) == Version(versions[n])]
        if not both:
            continue
        what = f"{both[0]}=={theirs[both[0]]}"
        if plan.release.listed:
            raise RefusedError(
                f"{what} is already listed, by the run {plan.night}, and a version is released "
                f"once; until you promote it, `nightwheel rebuild` with `--date {plan.night}` "
                "mends a target, and `discard` takes it back"
            )
        same = len(both) == len(versions) == len(theirs)
        if same and source_night in (None, plan.release.source_night):
            return plan
        raise RefusedError(
            f"the run {plan.night} is releasing {what}, with other versions or sources; "
            f"`nightwheel run --date {plan.night}` finishes it, and `discard` takes it back"
        )
    return None


def _require_unlisted(store: Store, plan: Plan) -> None:
    own = (job for job in plan.jobs if not plan.borrows(job.recipe))
    for project, version in {(name, job.public_version) for job in own for name in job.projects}:
        known = read_catalog(store, project).by_version()[Version(version)]
        if files := [file for file in known if not file.unlisted]:
            raise RefusedError(
                f"{project}=={version} is already listed, as {files[0].filename} in "
                f"`{files[0].channel}`; choose another version"
            )


def _require_variants(plan: Plan, unlabelled: Mapping[str, Variant]) -> None:
    for name, variant in unlabelled.items():
        labels = {str(job.label) for job in plan.jobs if job.recipe == name and job.label}
        if str(variant) not in labels:
            hint = choice_hint(str(variant), sorted(labels)) if labels else ""
            raise UsageError(f"version.unlabelled: {name} has no variant '{variant}'{hint}")


def _release_notes(config: Config, plan: Plan) -> Iterator[str]:
    assert plan.release
    versions, with_sdist = plan.release.versions, {job.recipe for job in plan.jobs if job.is_sdist}
    for name in versions:
        if name not in with_sdist:
            yield f"{name} is released without an sdist; `build.sdist = true` makes one"
        recipe = config.recipes[name]
        if config.site.release.is_public:
            yield from _public_notes(recipe, [job for job in plan.jobs if job.recipe == name])
        for other in (n for n in (*recipe.needs, *recipe.pins) if n not in recipe.unpinned):
            if not (pinned := plan.recipes.get(other)):
                yield f"{name} does not pin {other}, which has no release"
            elif Version(pinned.version).is_prerelease > Version(versions[name]).is_prerelease:
                yield f"{name}=={versions[name]} pins the candidate {other}=={pinned.version}"


def _public_notes(recipe: Recipe, jobs: Sequence[Job]) -> Iterator[str]:
    yield "the public index takes no new file 14 days after a release's first, so mend targets soon"
    if labels := sorted({label for job in jobs if (label := Version(job.version).local)}):
        hint = "; `version.unlabelled` names the one that goes" * (not recipe.version.unlabelled)
        yield f"{recipe.name} +{', +'.join(labels)} is held back from the public index{hint}"
    for job in (job for job in jobs if not job.is_sdist):
        needs = (need.partition("/")[0] for need in job.needs if job.requires_exactly(need))
        pinned = {f"need.{name}" for name in needs}
        pinned |= {f"upstream.{upstream.project}" for upstream in job.upstreams if upstream.pin}
        for table in sorted(pinned - recipe.pinned_on_purpose(job)):
            yield (
                f"if {recipe.name} declares a range for {table.partition('.')[2]}, the release "
                f"narrows it, and is not uploaded until the recipe sets `{table}.pin` either way"
            )


def exact_version(text: str) -> tuple[str, Version]:
    """The name and the version of `NAME==VERSION`; a bare version has none. Raises UsageError."""
    name, _, written = (part.strip() for part in text.rpartition("=="))
    try:
        version = Version(written)
    except InvalidVersion:
        raise UsageError(f"'{text}' names no version; write it like core==1.2.0rc1") from None
    if version.is_devrelease or version.local:
        raise UsageError(f"'{text}': a release has no .dev part and no local label")
    return name, version


def _versions_asked(store: Store, config: Config, texts: Sequence[str]) -> dict[str, str]:
    """The version of each recipe that the texts name."""
    versions: dict[str, str] = {}
    for name, version in map(exact_version, texts):
        for recipe in _recipes_named(store, config, name):
            if versions.setdefault(recipe, str(version)) != str(version):
                raise UsageError(f"{recipe} is given both {versions[recipe]} and {version}")
    return versions


def _recipes_named(store: Store, config: Config, name: str) -> list[str]:
    """All recipes of a project, given its name or that of one recipe. No name means all."""
    if not name:
        first = next(iter(config.recipes))
        if len(sharing_source(config, first)) != len(config.recipes):
            raise UsageError(f"the recipes have several sources, so write it like {first}==1.2.0")
        return list(config.recipes)
    projects = known_projects(store, config)
    wanted = projects[name] if name in config.recipes else {canonicalize_name(name)}
    found = [recipe for recipe in config.recipes if recipe == name or projects[recipe] & wanted]
    if not found:
        choices = {*config.recipes, *(each for names in projects.values() for each in names)}
        raise UsageError(f"there is no recipe or project '{name}'{suggestion(name, choices)}")
    return found
