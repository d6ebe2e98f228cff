"""`nightwheel doctor`."""

from collections.abc import Iterator
from dataclasses import asdict

import typer

from orchestrator import doctor
from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import option
from orchestrator.cli.output import print_result
from orchestrator.config.load import recipe_files
from orchestrator.doctor import Check
from orchestrator.errors import RefusedError, UnreachableError
from orchestrator.runs.scheduling import routing
from orchestrator.text.terminal import printable

_EXIT_CODES = {"failed": RefusedError.exit_code, "unreachable": UnreachableError.exit_code}


@with_context
def command(
    context: Context,
    pool: str | None = option("--pool NAME", "Check this machine as a builder for that pool."),
    as_json: bool = options.JSON,
) -> None:
    """Covers builders, interpreters and disk.

    Exits 1 if a check fails, and 3 if the store or Temporal is unreachable.
    """
    checks = list(_checks(context, pool))
    code = max(_EXIT_CODES.get(check.state, 0) for check in checks)
    document = {"ok": not code, "checks": [asdict(check) for check in checks]}
    print_result(as_json, document, map(printable, _lines(checks)))
    raise typer.Exit(code)


def _checks(context: Context, joining: str | None) -> Iterator[Check]:
    config = context.config if recipe_files(context.folder) else None
    site, store = context.site, context.store
    pools = {joining: routing.pool_to_join(site, joining)} if joining else site.pools
    here = {name: pool for name, pool in pools.items() if joining or not pool.can.remote}
    for name, pool in here.items():
        yield from doctor.machine(name, pool)
    if config:
        yield from doctor.jobs(config, here)
    if joining and pools[joining].can.remote:
        yield doctor.worker_store(store)
    else:
        yield from (of_store := list(doctor.coordinator_store(store)))
        if not joining and all(check.state == "ok" for check in of_store):
            yield from doctor.public_access(store, site.public_url)
    if not joining:
        for name, pool in pools.items():
            yield from doctor.launcher(name, pool, store) if pool.can.launches else ()
        yield from doctor.alerts(site.alerts)
        yield from doctor.provenance(site.provenance)
    yield from doctor.temporal(pools, store, joining=bool(joining))


def _lines(checks: list[Check]) -> Iterator[str]:
    names = [f"{check.name} [{check.pool}]" if check.pool else check.name for check in checks]
    states, width = max(len(check.state) for check in checks), max(map(len, names))
    for name, check in zip(names, checks, strict=True):
        yield f"{check.state:<{states}}  {name:<{width}}  {check.detail}"
