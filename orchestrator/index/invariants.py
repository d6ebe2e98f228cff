"""What must hold of the index after every change. `apply` refuses a change that breaks any of it.

A fault that the index had before is left to `fsck`, so that it stops no other change.
"""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from orchestrator.errors import DiscardedError, RefusedError
from orchestrator.index.cascade import affected
from orchestrator.index.catalog import File, Head
from orchestrator.index.draft import Draft
from orchestrator.index.journal import Index
from orchestrator.index.pins import Unmet
from orchestrator.model.channels import RELEASE
from orchestrator.model.plan import Plan


def check(draft: Draft) -> None:
    """Raise RefusedError for the first invariant that the draft breaks."""
    for invariant in (_one_hash, _yanks_hold, _protected_stay, _pins_are_live):
        for fault in invariant(draft):
            raise RefusedError(fault)


def require_not_discarded(head: Head, plan: Plan | None) -> None:
    """A discarded run changes nothing any more, even if it is still under way."""
    if plan and plan.frozen_at in head.discarded.get(plan.night, ()):
        raise DiscardedError(
            f"the run {plan.night} was discarded, so nothing of it is listed; if it still shows, "
            f"repeat `nightwheel discard --date {plan.night}`"
        )


def _one_hash(draft: Draft) -> Iterator[str]:
    """A file name has one hash, for ever."""
    names = Names(draft)
    for name, (_, file) in draft.files.items():
        if file and (fault := names.fault(file)):
            yield f"{name}: {fault}"


def _yanks_hold(draft: Draft) -> Iterator[str]:
    """A yank holds for its inputs until somebody lifts it."""
    for name, (old, new) in draft.files.items():
        if new and new.live and not old and (fault := withdrawal(draft, new)):
            yield f"{name}: {fault}"


def _protected_stay(draft: Draft) -> Iterator[str]:
    """A protected file is never deleted, and is unlisted only while its bytes are damaged."""
    leaving = [
        name
        for name, (old, new) in draft.files.items()
        if old and (not new or (new.unlisted and not old.unlisted and not new.damaged))
    ]
    reasons = protected(draft.before) if leaving else {}
    for name in filter(set(leaving).__contains__, reasons):
        old = draft.files[name][0]
        hold = "" if old and old.promoted else ", and `nightwheel hold --release` ends a hold"
        yield f"{name} is {reasons[name]}, so it stays; `nightwheel yank` withdraws any file{hold}"


def _pins_are_live(draft: Draft) -> Iterator[str]:
    """In each channel, whatever a live file pins is live there too."""
    now, then = draft.pins(), draft.before.pins()
    for file in affected(draft):
        if unmet := now.unmet(file):
            old = draft.files.get(file.filename, (file, file))[0]
            known = {(u.project, u.channel) for u in then.unmet(old)} if old and old.live else ()
            for pin in unmet:
                if (pin.project, pin.channel) not in known:
                    yield f"{file.filename} {unmet_sentence(pin)}"


def unmet_sentence(pin: Unmet) -> str:
    """What is wrong with a file that has this pin, as the rest of a sentence about the file."""
    pins = f"{'has an extra that ' * pin.in_extra}pins {pin}, which is not"
    if pin.channel == RELEASE:
        return f"{pins} in `release`; promote the two together"
    where = f" for its Python and platform under {', '.join(pin.variants)}" * bool(pin.variants)
    return f"{pins} listed{where}; publish that first"


@lru_cache(maxsize=1)  # one prune asks several times, and it takes every file to answer
def protected(index: Index) -> Mapping[str, str]:
    """The files that neither retention nor `discard` may take, each with the reason in words."""
    found: dict[str, str] = {}
    files = []
    for catalog in index.catalogs().values():
        for file in catalog.files:
            is_final_import = not file.targets and not file.name.version.is_devrelease
            reasons = (
                "promoted" * bool(file.promoted),
                "held" * catalog.is_held(file),
                "an imported final version" * is_final_import,
            )
            if reason := next(filter(None, reasons), None):
                found[file.filename] = reason
                files.append(file)
    return found | {n: why for n, (_, why) in index.pins().closure(files).items() if n not in found}


def withdrawal(draft: Draft, file: File) -> str | None:
    """Why a new file may not be listed, if a person has yanked what its inputs gave before."""
    earlier = draft[file.name.project].withdrawn.get(file.inputs) if file.is_nightly else None
    if not earlier or not earlier.yanked_by_hand:
        return None
    return (
        f"{earlier.filename} was built from the same inputs, and is yanked; "
        "undo that yank, or name the job to `nightwheel rebuild`"
    )


class Names:
    """Every file name that the index had before a change. Two spellings count as one name."""

    def __init__(self, draft: Draft) -> None:
        self._files = cache(lambda project: {f.name: f for f in draft.before[project].files})
        self._was_deleted = draft.before.has_deleted

    def fault(self, file: File) -> str | None:
        """Why the file may not have its name; None if it may."""
        remedy = "give the wheel a higher build number or a new version"
        if file.is_sdist:
            remedy = "an sdist has no build number, so it takes a new version"
        if known := self._files(file.name.project).get(file.name):
            if (known.sha256, known.filename) == (file.sha256, file.filename):
                return None
            return (
                f"{known.filename} is already published, with SHA-256 {known.sha256}, "
                f"and published bytes never change; {remedy}"
            )
        if self._was_deleted(file.name):
            return f"retention removed a file of this name, and no name is used twice; {remedy}"
        return None
