"""Freeze a release run, or find the one that the same request has begun."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.config.load import Config
from orchestrator.errors import RefusedError, UsageError, choice_hint, suggestion
from orchestrator.index.catalog.commit import read_intact
from orchestrator.model.base import now
from orchestrator.model.plan import Plan, Release
from orchestrator.model.record import Action
from orchestrator.model.run_id import RunId, latest
from orchestrator.plan import purposes
from orchestrator.plan.borrowing import Lenders, borrow, release_plans
from orchestrator.plan.further import freeze, lender_of, needs_of, planner_for
from orchestrator.plan.matrix import expand
from orchestrator.plan.planner import Planner
from orchestrator.plan.refs import parse_refs, require_frozen_from
from orchestrator.plan.sites import known_projects
from orchestrator.plan.snapshots import at_refs
from orchestrator.store import nights
from orchestrator.store.base import Store
from orchestrator.system.environment import who


@dataclass(frozen=True, kw_only=True)
class ReleaseRequest:
    """What `release` is asked for. `night` lends the sources that `refs` do not name."""

    versions: Sequence[str]
    night: RunId | None = None
    refs: Sequence[str] = ()
    reason: str = ""


def of_release(store: Store, config: Config, request: ReleaseRequest, *, dry_run: bool) -> Plan:
    """The plan of the run that builds these versions."""
    first = RunId.first(now().date(), "release")
    config = purposes.config_for(config, first)
    versions = _versions_asked(store, config, request.versions)
    named = replace(config, recipes={name: config.recipes[name] for name in versions})
    refs = parse_refs(named, [_by_recipe(store, named, text) for text in request.refs])
    if plan := _unfinished_release(store, versions, request.night):
        require_frozen_from(plan, refs)
        return plan
    planner = planner_for(store, at_refs(config, refs), expand(config), first, dry_run)
    lending = _source_night(store, request.night, versions.keys() - refs.keys())
    if lending:
        planner.readings |= {n: purposes.as_frozen(lending, n) for n in versions if n not in refs}
    planner.read(versions)
    chosen = {name: config.recipes[name].version.unlabelled for name in versions}
    release = Release(
        versions=versions,
        request=Action(by=who(), at=now(), reason=request.reason),
        source_night=lending.night if lending else None,
        unlabelled={name: variant for name, variant in chosen.items() if variant},
    )
    seed = _with_released_needs(planner, Plan(night=first, frozen_at=now(), release=release))
    planner = replace(planner, matrix=planner.matrix.only(versions))
    foreseen = planner.extend(seed)
    _require_unlisted(store, foreseen)
    for name, variant in release.unlabelled.items():
        labels = {str(job.label) for job in foreseen.jobs if job.recipe == name and job.label}
        if str(variant) not in labels:
            hint = choice_hint(str(variant), sorted(labels)) if labels else ""
            raise UsageError(f"version.unlabelled: {name} has no variant '{variant}'{hint}")
    seed = seed.replace(notes=tuple(_release_notes(foreseen)))

    def is_same(stored: Plan) -> bool:
        return stored.release is not None and stored.release.versions == versions

    return freeze(planner, seed, is_same)


def _with_released_needs(planner: Planner, seed: Plan) -> Plan:
    assert seed.release
    store, versions = planner.reader.store, seed.release.versions
    lenders, cells = Lenders(store), planner.matrix.cells
    needed = planner.matrix.with_needs(
        job for job, cell in cells.items() if cell.recipe in versions
    )
    for need, job_ids in needs_of(planner, versions).items():
        if lender := lender_of(store, seed, need) or lenders.release(need):
            seed = borrow(seed, lender, need, job_ids)
        elif not needed.isdisjoint(job_ids):
            raise RefusedError(
                f"{need} is needed and has no release, and a release requires no .dev version; "
                f"release it too, as {need}==VERSION"
            )
    if stale := seed.recipes.keys() & versions.keys():
        raise RefusedError(
            f"a need was released against another version of {min(stale)}; release it too"
        )
    return seed


def _by_recipe(store: Store, config: Config, text: str) -> str:
    name, sign, ref = text.partition("=")
    return f"{_recipes_named(store, config, name)[0]}={ref}" if sign else text


def _source_night(store: Store, run_id: RunId | None, names: Collection[str]) -> Plan | None:
    if not names:
        return None
    chosen = run_id or latest(nights.run_ids(store))
    if not (plan := nights.read_plan(store, chosen) if chosen else None):
        when = f"ran on {run_id}" if run_id else "has run"
        raise UsageError(f"no night {when}; name one, or a source, as in --ref {min(names)}=TAG")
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
                f"once; `nightwheel rebuild --date {plan.night}` mends a target"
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
    for project, version in {(job.project, job.public_version) for job in own}:
        if files := read_intact(store, project).by_version(all_files=True)[Version(version)]:
            raise RefusedError(
                f"{project}=={version} is already listed, as {files[0].filename} in "
                f"`{files[0].channel}`; choose another version"
            )


def _release_notes(plan: Plan) -> list[str]:
    assert plan.release
    with_sdist = {job.recipe for job in plan.jobs if job.is_sdist}
    return [
        f"{name} is released without an sdist; `build.sdist = true` makes one"
        for name in plan.release.versions
        if name not in with_sdist
    ]


def exact_version(text: str) -> tuple[str, Version]:
    """The name and the version of `NAME==VERSION`. Raises UsageError."""
    name, _, written = (part.strip() for part in text.partition("=="))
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
    """The recipes of a project, which is named itself or by one of them."""
    projects = known_projects(store, config)
    wanted = projects[name] if name in config.recipes else {canonicalize_name(name)}
    found = [recipe for recipe in config.recipes if recipe == name or projects[recipe] & wanted]
    if not found:
        choices = {*config.recipes, *(each for names in projects.values() for each in names)}
        raise UsageError(f"there is no recipe or project '{name}'{suggestion(name, choices)}")
    return found
