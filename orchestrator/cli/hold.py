"""`nightwheel hold`."""

from pathlib import Path

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import argument, option, switch
from orchestrator.cli.output import print_result
from orchestrator.errors import RefusedError, UsageError
from orchestrator.index import changes
from orchestrator.index.journal import read_index
from orchestrator.runs.stranded import stranded_files
from orchestrator.store.base import Store
from orchestrator.text.words import counted


@with_context
def command(
    context: Context,
    requirement: str | None = argument("[REQ]", "Like `torch==2.15.0.dev20261225`.", None),
    lock: Path | None = option("-r --requirement FILE", "Hold what this lock file pins."),
    reason: str = options.REASON,
    release: bool = switch("--release", "End the hold."),
    as_json: bool = options.JSON,
) -> None:
    """Also keeps the nightlies that they pin. Without arguments it lists the holds."""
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
        found = changes.holds(opened)
    elif release:
        found = [changes.release(opened, requirement)]
    else:
        found = [changes.hold(opened, requirement, reason)]
    files = [name for held in found for name in held.files]
    if files and (lock or requirement) and not release:
        # A new hold may have listed a pruned wheel again.
        context.coordinator.reporter.refresh_for(files)
    lines = [f"{held.requirement}: released" if release else _line(held) for held in found]
    stranded = {} if release else _stranded(context, found)
    lines += (f"{name} {why}" for name, why in stranded.items())
    document = {"released" if release else "holds": list(map(_json, found)), "stranded": stranded}
    print_result(as_json, document, lines or ["Nothing is held."])
    if lost:
        raise RefusedError(f"{', '.join(lost)} cannot be held: pruned, or never on this index")
    if stranded:
        raise RefusedError("a hold cannot keep an upstream's files, and one that is pinned is gone")


def _stranded(context: Context, holds: list[changes.Held]) -> dict[str, str]:
    """Why each held wheel, or one that it pins, no longer installs."""
    context.log_in_to_upstreams()
    index = read_index(context.store)
    files = [f for held in holds for f in index[held.project].files if f.filename in held.files]
    pinned = index.pins().closure(files).values()
    return stranded_files(context.store, [*files, *(file for file, _ in pinned)])


def _of_lock(
    store: Store, lock: Path, reason: str, release: bool
) -> tuple[list[changes.Held], list[str]]:
    from orchestrator.check.inputs.requirement_files import locked_versions

    present, lost = changes.among(store, locked_versions(lock))
    if release:
        held = {each.requirement for each in changes.holds(store)}
        if not (present := [each for each in (*present, *lost) if each in held]):
            raise UsageError(f"nothing that {lock} pins is held")
        return [changes.release(store, each) for each in present], []
    if not (present or lost):
        raise UsageError(f"{lock} pins no version that the store {store.location} has")
    return [changes.hold(store, each, reason) for each in present], lost


def _json(held: changes.Held) -> dict[str, object]:
    who_and_why = held.action.model_dump(mode="json")
    return {"requirement": held.requirement, **who_and_why, "files": held.files}


def _line(held: changes.Held) -> str:
    files = counted(len(held.files), "file") if held.files else "no listed file yet"
    line = f"{held.requirement} holds {files} ({held.action.by}, {held.action.at:%Y-%m-%d})"
    return ": ".join(filter(None, [line, held.action.reason]))
