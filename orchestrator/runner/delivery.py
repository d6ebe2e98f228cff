"""Send a finished attempt's wheel, log and outcome to the store, and keep them until then."""

import os
import shutil
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock

from orchestrator.errors import FormatError, UnreachableError
from orchestrator.model.attempt import Outcome
from orchestrator.model.base import format_duration
from orchestrator.model.site import PoolSettings
from orchestrator.store import attempts, documents, layout
from orchestrator.store.base import Store
from orchestrator.system.paths import cache_root, work_root
from orchestrator.text.logs import log

_PREFIX = "nightwheel-undelivered-"
#: A file with the attempt's staging prefix.
_ADDRESS = "address"
_PAUSE = 2
#: By then a later night has replaced it.
_KEPT_SECONDS = 7 * 86400


class Parcel:
    """A folder with the files that go below one attempt's staging prefix.

    If it has to wait for the store, it moves into `shelf`, where there is one.
    """

    def __init__(self, folder: Path, shelf: Path | None = None) -> None:
        self.folder, self._shelf = folder, shelf
        self._lock = FileLock(folder.with_suffix(".lock"), blocking=False)

    def add(self, file: Path, name: str = "") -> None:
        """Move a file of the attempt into it."""
        self.open()
        shutil.move(file, self.folder / (name or file.name))

    def send(self, store: Store, staging: str, outcome: Outcome) -> Outcome:
        """Store the files, and the outcome last. Returns the outcome with the upload's time."""
        start = time.monotonic()
        for file in sorted(self.folder.glob("*")):
            if file.name not in (_ADDRESS, layout.OUTCOME):
                store.upload(staging + file.name, file)
        if "upload" in outcome.steps:
            spent = outcome.steps["upload"] + time.monotonic() - start
            outcome = outcome.replace(steps=outcome.steps | {"upload": round(spent, 3)})
        documents.write(store, staging + layout.OUTCOME, outcome)
        shutil.rmtree(self.folder, ignore_errors=True)
        return outcome

    def deliver(
        self, store: Store, staging: str, outcome: Outcome, wait: float, cancel: threading.Event
    ) -> Outcome:
        """Send the parcel, trying for `wait` seconds while the store is away.

        If that ends in UnreachableError, or this process is killed, `deliver_left` finds it.
        """
        with suppress(OSError):  # a full disk must not keep the outcome from the store
            self.open()
            (self.folder / layout.OUTCOME).write_bytes(documents.encode(outcome))
            (self.folder / _ADDRESS).write_text(staging, encoding="utf-8")
        deadline = None
        while True:
            try:
                # While the store was away, the folder may have gone to another attempt.
                if deadline and not attempts.is_assigned(store, staging, outcome.subject):
                    return outcome
                return self.send(store, staging, outcome)
            except UnreachableError as error:
                if deadline is None:
                    deadline = time.monotonic() + wait
                    self._shelve()
                    facts = {"kept_in": str(self.folder), "trying_for": format_duration(wait)}
                    log.warning("a finished attempt waits for the store", **facts, why=str(error))
                if time.monotonic() >= deadline or cancel.wait(_PAUSE):
                    raise

    def _shelve(self) -> None:
        """The address is copied last, so that only a whole copy is ever sent."""
        if not self._shelf:
            return
        copy = Parcel(self._shelf / self.folder.name)
        try:
            copy.open()
            for file in sorted(self.folder.iterdir(), key=lambda file: file.name == _ADDRESS):
                shutil.copyfile(file, copy.folder / file.name)
        except OSError:
            copy._remove()
        else:
            self._remove()
            self.folder, self._lock = copy.folder, copy._lock

    def _remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.close()

    def open(self) -> None:
        """Make its folder, and keep other processes away. Raises filelock.Timeout if one has it."""
        self._lock.acquire()
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def close(self) -> None:
        """Release its lock, so that another process can send whatever is still in it."""
        is_done = self._lock.is_locked and not self.folder.exists()
        self._lock.release(force=True)
        if is_done:
            with suppress(OSError):
                Path(self._lock.lock_file).unlink()


def new_parcel(pool: PoolSettings) -> Parcel:
    """An attempt's parcel, whose folder is made when it first gets a file."""
    return Parcel(work_root(pool) / f"{_PREFIX}{os.urandom(6).hex()}", _shelf(pool))


def _shelf(pool: PoolSettings) -> Path | None:
    """Where parcels wait if the pool works in the temporary folder, which a restart may empty."""
    return None if pool.work_dir else cache_root(pool) / "undelivered"


def deliver_left(store: Store, pool: PoolSettings) -> None:
    """Send the parcels that earlier attempts on this machine could not send.

    One goes only to a store that still has the assignment which it answers.
    """
    roots = filter(None, (work_root(pool), _shelf(pool)))
    for folder in (folder for root in roots for folder in root.glob(f"{_PREFIX}*/")):
        # A lock that is held raises an OSError too.
        with suppress(OSError, FormatError):
            if _is_ours(folder):
                _send_left(store, Parcel(folder))


def _is_ours(folder: Path) -> bool:
    """Whether a parcel's folder belongs to this user.

    Anybody can put a folder into the system's temporary one, and its wheel would be listed.
    """
    owner = folder.lstat().st_uid
    return not folder.is_symlink() and owner == getattr(os, "getuid", lambda: owner)()


def _send_left(store: Store, parcel: Parcel) -> None:
    with closing(parcel):
        parcel.open()
        address = parcel.folder / _ADDRESS
        if not address.exists() or time.time() - address.stat().st_mtime > _KEPT_SECONDS:
            shutil.rmtree(parcel.folder, ignore_errors=True)
            return
        staging = address.read_text(encoding="utf-8")
        data = (parcel.folder / layout.OUTCOME).read_bytes()
        outcome = documents.decode(str(parcel.folder), data, Outcome)
        if outcome.subject and attempts.is_assigned(store, staging, outcome.subject):
            parcel.send(store, staging, outcome)
            log.info("delivered an earlier attempt", attempt=staging)
