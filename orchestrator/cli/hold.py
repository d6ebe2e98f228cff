"""`nightwheel hold`: keep versions from being pruned."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.context import Context
from orchestrator.cli.options import DEFAULT_RECIPES, JsonOption, RecipesOption, StoreOption
from orchestrator.cli.output import print_json
from orchestrator.errors import RefusedError, UsageError
from orchestrator.index.retention import hold
from orchestrator.night.coordinator import Coordinator
from orchestrator.store.base import Store
from orchestrator.text.words import counted


def command(
    requirement: Annotated[
        str | None,
        typer.Argument(metavar="[REQ]", help="Like 'torch==2.15.0.dev20261225'. None: list all."),
    ] = None,
    lock: Annotated[
        Path | None,
        typer.Option("-r", "--requirement", metavar="FILE", help="All that a lock file pins here."),
    ] = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why it is held.")] = "",
    release: Annotated[bool, typer.Option("--release", help="End this hold.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Keep versions, and the nightlies that they pin, from being pruned."""
    context = Context(recipes, store)
    opened = context.store
    if requirement and lock:
        raise UsageError("give either versions or a lock file")
    if requirement and requirement.endswith((".lock", ".toml", ".txt")):
        lock = Path(requirement)
    lost: list[str] = []
    if lock:
        found, lost = _of_lock(opened, lock, reason, release)
    elif requirement is None:
        if release or reason:
            raise UsageError("name the versions, like 'torch==2.15.0.dev20261225'")
        found = hold.holds(opened)
    elif release:
        found = [hold.release(opened, requirement)]
    else:
        found = [hold.hold(opened, requirement, reason)]
    _refresh(context, found if (lock or requirement) and not release else [])
    if as_json:
        print_json({"released" if release else "holds": list(map(_json, found))})
    elif release:
        typer.echo("\n".join(f"{held.requirement}: released" for held in found))
    else:
        typer.echo("\n".join(map(_line, found)) or "Nothing is held.")
    if lost:
        raise RefusedError(f"{', '.join(lost)} cannot be held: pruned, or never on this index")


def _refresh(context: Context, new: list[hold.Held]) -> None:
    """A hold may have listed a wheel again that its night's page calls pruned."""
    if files := [name for held in new for name in held.files]:
        Coordinator(store=context.store, site=context.site).reporter.refresh_for(files)


def _of_lock(
    store: Store, lock: Path, reason: str, release: bool
) -> tuple[list[hold.Held], list[str]]:
    from orchestrator.availability.requirement_files import locked_versions

    present, lost = hold.among(store, locked_versions(lock))
    if release:
        held = {each.requirement for each in hold.holds(store)}
        if not (present := [each for each in (*present, *lost) if each in held]):
            raise UsageError(f"nothing that {lock} pins is held")
        return [hold.release(store, each) for each in present], []
    if not (present or lost):
        raise UsageError(f"{lock} pins no version that this index has")
    return [hold.hold(store, each, reason) for each in present], lost


def _json(held: hold.Held) -> dict[str, object]:
    who_and_why = held.hold.model_dump(mode="json", exclude={"specifier"})
    return {"requirement": held.requirement, **who_and_why, "files": held.files}


def _line(held: hold.Held) -> str:
    files = counted(len(held.files), "file") if held.files else "no listed file yet"
    line = f"{held.requirement} holds {files} ({held.hold.by}, {held.hold.at:%Y-%m-%d})"
    return ": ".join(filter(None, [line, held.hold.reason]))
