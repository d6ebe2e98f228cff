"""Check this machine, the store, and the site's pools and settings before a run needs them."""

import os
import shutil
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from uv import find_uv_bin

from orchestrator.config.load import Config
from orchestrator.config.site import Site
from orchestrator.errors import NightwheelError, UnreachableError
from orchestrator.index.lookup import root_url
from orchestrator.model.base import format_duration
from orchestrator.model.job import Cell
from orchestrator.model.site import AlertSettings, PoolSettings, ProvenanceSettings, pool_name
from orchestrator.network.fetch import Fetcher
from orchestrator.plan.jobs import sharing
from orchestrator.plan.matrix import expand
from orchestrator.pools.command.pool import CommandPool
from orchestrator.pools.local import free_space
from orchestrator.report.delivery import check_settings, send_test
from orchestrator.runner.acceptance import elsewhere
from orchestrator.runner.capability import refusal
from orchestrator.runner.places.container import ContainerEngine
from orchestrator.runs.publishing.provenance import signing_key, trusted_keys
from orchestrator.runs.scheduling import routing
from orchestrator.store import layout
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes
from orchestrator.system import process
from orchestrator.system.interpreters import find_interpreters
from orchestrator.system.paths import work_root
from orchestrator.system.sandbox import box, kernel
from orchestrator.text.words import counted, some

CheckState = Literal["ok", "warning", "failed", "unreachable"]
_GAPS = {
    "truncation": "empty your files (Linux 6.2 stops that)",
    "signals": "signal your processes (Linux 6.12)",
    "sockets": "use sockets such as docker's and ssh-agent's (Landlock ABI 9)",
}
#: Seconds.
_LAUNCH_WAIT = 120
_VSWHERE = r"%ProgramFiles(x86)%\Microsoft Visual Studio\Installer\vswhere.exe"


@dataclass(frozen=True)
class Check:
    """The result of one of `doctor`'s checks.

    A `warning` stops no job of this site. `unreachable` means that nothing could be learnt.
    """

    name: str
    state: CheckState
    detail: str
    pool: str | None = None


def examine(
    site: Site, config: Config | None, store: Store, joining: str | None, *, alert: bool = False
) -> Iterator[Check]:
    """All checks: of this machine as the coordinator, or as one that is `joining` that pool."""
    pools = {joining: routing.pool_to_join(site, joining)} if joining else site.pools
    here = {name: pool for name, pool in pools.items() if joining or not pool.can.remote}
    for name, pool in here.items():
        yield from machine(name, pool)
    if config:
        yield from _jobs(config, here)
    if joining and pools[joining].can.remote:
        detail = f"the staging area of {store.location} can be written"
        yield _trying("store", lambda: routing.require_staging(store), detail)
    else:
        yield from (of_store := list(coordinator_store(store)))
        if not joining and all(check.state == "ok" for check in of_store):
            yield from _or_fault("public-access", _public_access(store, site.public_url))
    if not joining:
        for name, pool in pools.items():
            if pool.can.launches:
                yield from _or_fault("launcher", _launcher(name, pool, store), name)
        yield from _alerts(site.alerts, send=alert)
        if site.provenance:
            yield from _or_fault("provenance", _provenance(site.provenance))
    yield from _or_fault("temporal", _workers(pools, store, joining=bool(joining)))


def machine(name: str, pool: PoolSettings) -> Iterator[Check]:
    """Check what any build of the pool needs here, whatever the recipes are."""
    for check, look, needed in (
        ("uv", _uv, True),
        ("interpreters", _interpreters, False),
        ("compiler", _compiler, False),
        ("containers", _containers, bool(pool.container_engine)),
        ("sandbox", _sandbox, bool(box.refusal(pool))),
        ("work-dir", _work_dir, True),
        ("disk", free_space, True),
    ):
        good, detail = look(pool)
        yield Check(check, "ok" if good else "failed" if needed else "warning", detail, name)


def _jobs(config: Config, here: Mapping[str, PoolSettings]) -> Iterator[Check]:
    """Check that every job has a pool, and that this machine can do the work of those `here`."""
    cells = list(expand(config).cells.values())
    served = sharing.serving_jobs(cells)
    by_pool: dict[str | None, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.id not in served:
            by_pool[pool_name(config.site.pools, cell.id, cell.target_id)].append(cell)
    if None in by_pool:
        yield _unbuildable("routing", "no pool of the site file selects it", by_pool[None], None)
    for name, pool in here.items():
        yield from _builders(name, pool, by_pool[name])
    refused: dict[tuple[str, str, str], list[Cell]] = defaultdict(list)
    for build, test, name in sharing.routed_tests(cells, config.site.pools):
        if name in here and (why := elsewhere.refusal(test.job, test.step, here[name])):
            required = build.required and test.required
            refused[test.unrun.title, why, name].append(build.replace(required=required))
    for (title, why, name), alike in refused.items():
        yield _unbuildable(title, why, alike, name)


def coordinator_store(store: Store) -> Iterator[Check]:
    """Check that the store can be read, and that its conditional writes work."""
    detail = f"{store.location} can be read"
    readable = _trying("store", lambda: next(iter(store.list(layout.PLANS)), None), detail)
    yield readable
    if readable.state == "ok":
        detail = "the store refuses a write that would undo another"
        yield _trying("conditional-writes", lambda: require_conditional_writes(store), detail)


def _public_access(store: Store, public_url: str | None) -> Iterator[Check]:
    """Check that anyone can read the index, and that nobody can read `state/`.

    An index that refuses is only a warning, since it may be meant to ask for a password.
    """
    root = root_url(store, public_url)
    if root.startswith("file:"):
        return
    # A CDN may hide what the bucket's own address gives away.
    roots = [url for url in dict.fromkeys((root, store.url)) if not url.startswith("file:")]
    closed = _public_refusal(store, root, layout.STATUS)
    exposing = [url for url in roots if not _public_refusal(store, url, layout.STATE)]
    if exposing:
        detail = f"anyone can read {exposing[0]}{layout.STATE}, with its sources and logs; close it"
        yield Check("public-access", "failed", detail)
    elif closed:
        detail = f"{root} {closed}; users must be able to read {', '.join(layout.PUBLIC)}"
        yield Check("public-access", "warning", detail)
    else:
        yield Check("public-access", "ok", f"anyone can read {root}, except {layout.STATE}")


def _alerts(settings: AlertSettings, *, send: bool) -> Iterator[Check]:
    """Check that the settings for alerts are understood, and perhaps `send` each URL a message."""
    alone = {f"urls[{n}]": AlertSettings(urls=(url,)) for n, url in enumerate(settings.urls, 1)}
    if settings.heartbeat:
        alone["heartbeat"] = AlertSettings(heartbeat=settings.heartbeat)
    faults = []
    for key, setting in alone.items():
        try:
            check_settings(setting)
            if send and setting.urls:
                send_test(*setting.urls)
        except NightwheelError as error:
            faults.append(f"{key}: {error}")
    if faults:
        yield Check("alerts", "failed", "; ".join(faults))
    elif send:
        yield Check("alerts", "ok", f"sent a test message to {counted(len(settings.urls), 'URL')}")
    elif alone:
        advice = "; `doctor --alert` sends a test message" * bool(settings.urls)
        yield Check("alerts", "ok", f"understood, and none was sent{advice}")


def _provenance(settings: ProvenanceSettings) -> Iterator[Check]:
    """Check that the signing key and the further public keys can be read."""
    from orchestrator.verify.signing import fingerprint

    key = signing_key(settings).public_key()
    trusted_keys(settings)
    yield Check("provenance", "ok", f"signs with the key {fingerprint(key)}")


def _workers(pools: Mapping[str, PoolSettings], store: Store, *, joining: bool) -> Iterator[Check]:
    """Check that each Temporal pool has workers. One that this machine is `joining` needs none."""
    counts = routing.census({n: p for n, p in pools.items() if p.can.uses_temporal}, store)
    for name, count in counts.items():
        if names := list(count.workers):
            yield Check("workers", "ok", f"{counted(len(names), 'worker')}: {some(names, 5)}", name)
        else:
            detail = f"none; `nightwheel worker --pool {name}` starts one"
            yield Check("workers", "warning" if joining else "failed", detail, name)


def _launcher(name: str, pool: PoolSettings, store: Store) -> Iterator[Check]:
    """Check that `launch` starts a runner, and have that runner check its machine."""
    began, brief = time.monotonic(), pool.replace(wait=min(pool.wait, _LAUNCH_WAIT))
    launch = CommandPool(name, brief, store, 1).round_trip()
    if launch and launch.state == "done":
        took = format_duration(time.monotonic() - began)
        yield Check("launcher", "ok", f"runner {launch.runner} answered in {took}", name)
        yield from (Check(**check) for check in launch.checks or ())
    elif launch and launch.state == "unroutable" and brief.wait < pool.wait:
        yield Check("launcher", "unreachable", f"{launch.reason}; its queue may be busy", name)
    else:
        yield Check("launcher", "failed", launch.reason if launch else "its launch is gone", name)


def _uv(pool: PoolSettings) -> tuple[bool, str]:
    try:
        return _ask([find_uv_bin(), "--version"])
    except FileNotFoundError:
        return False, "the program uv is missing from Nightwheel's environment; install it again"


def _interpreters(pool: PoolSettings) -> tuple[bool, str]:
    if found := find_interpreters(pool.interpreters):
        return True, ", ".join(map(str, found))
    return False, "none was found; install one, or name it in the pool's `interpreters`"


def _compiler(pool: PoolSettings) -> tuple[bool, str]:
    if sys.platform == "win32":
        wanted = ["-requires", "Microsoft.VisualStudio.Component.VC.*", "-property", "displayName"]
        good, detail = _ask([os.path.expandvars(_VSWHERE), "-latest", "-products", "*", *wanted])
    else:
        path = pool.env.get("PATH", os.environ.get("PATH", os.defpath))
        good, detail = _ask(f"PATH={process.quote(path)} {pool.env.get('CC', 'cc')} --version")
    return good, detail if good else f"builder 'host' cannot compile C here: {detail}"


def _containers(pool: PoolSettings) -> tuple[bool, str]:
    """The engine is called only if the pool names it. Otherwise the builder's check calls it."""
    if pool.container_engine:
        found = ContainerEngine.find(pool)
        return (False, found) if isinstance(found, str) else (True, f"{found.name} answers")
    if installed := [name for name in ("docker", "podman") if shutil.which(name)]:
        return True, f"installed: {', '.join(installed)}"
    return sys.platform != "linux", "no docker or podman, so no cibuildwheel builds for Linux"


def _sandbox(pool: PoolSettings) -> tuple[bool, str]:
    """Whether builds are confined here, and what they can still do."""
    if not box.is_wanted(pool):
        return False, "turned off, so a build can read and write all that this user can"
    if not (guards := kernel.guards()):
        return False, box.refusal(pool) or "this system cannot confine a build outside a container"
    gaps = " or ".join(gap for guard, gap in _GAPS.items() if guard not in guards)
    return not gaps, f"confines {', '.join(guards)}" + (gaps and f"; a build can still {gaps}")


def _work_dir(pool: PoolSettings) -> tuple[bool, str]:
    root = work_root(pool)
    try:
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=root):
            return True, f"{root} can be written"
    except OSError as error:
        return False, f"{root} cannot be written: {error.strerror}"


def _ask(command: process.Command) -> tuple[bool, str]:
    result = process.run(command, timeout=30)
    return result.ok and bool(result.tail), (result.tail.splitlines() or ["no answer"])[0]


def _public_refusal(store: Store, root: str, folder: str) -> str | None:
    """Why a reader without credentials gets no file of that folder at `root`; None if they do.

    It writes a small file there, asks for it, and deletes it.
    """
    token = uuid.uuid4().hex
    key = f"{folder}probe-{token}.txt"
    store.put(key, token.encode())
    try:
        with Fetcher.anonymous(timeout=10, retries=0) as fetcher:
            answer = fetcher.ask(root + key)
    except UnreachableError as error:
        return f"does not answer this machine ({error})"
    finally:
        store.delete(key)
    if answer.status != 200:
        return f"answers {answer.status}"
    return None if answer.body == token.encode() else "does not serve this store"


def _builders(name: str, pool: PoolSettings, cells: Iterable[Cell]) -> Iterator[Check]:
    found: dict[tuple[str, str | None], list[Cell]] = defaultdict(list)
    for cell in cells:
        found[cell.settings.build.builder, refusal(cell.as_job(), pool)].append(cell)
    for (builder, why), alike in found.items():
        if why:
            yield _unbuildable(f"builder {builder}", why, alike, name)
        else:
            yield Check(f"builder {builder}", "ok", f"can build {counted(len(alike), 'job')}", name)


def _unbuildable(check: str, why: str, cells: list[Cell], pool: str | None) -> Check:
    state: CheckState = "failed" if any(cell.required for cell in cells) else "warning"
    return Check(check, state, f"{some([cell.id for cell in cells], 3)}: {why}", pool)


def _trying(name: str, work: Callable[[], object], detail: str) -> Check:
    try:
        work()
    except (NightwheelError, OSError) as error:
        return _fault(name, error)
    return Check(name, "ok", detail)


def _or_fault(name: str, checks: Iterator[Check], pool: str | None = None) -> Iterator[Check]:
    """The checks, or one of this name for the error that ends them."""
    try:
        yield from checks
    except (NightwheelError, OSError) as error:
        yield _fault(name, error, pool)


def _fault(name: str, error: Exception, pool: str | None = None) -> Check:
    away = isinstance(error, UnreachableError | OSError)
    return Check(name, "unreachable" if away else "failed", str(error), pool)
