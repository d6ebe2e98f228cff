"""`nightwheel doctor`."""

from collections.abc import Iterator
from dataclasses import asdict

import typer

from orchestrator import doctor
from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import option, switch
from orchestrator.cli.output import print_result
from orchestrator.config.load import recipe_files
from orchestrator.doctor import Check
from orchestrator.errors import RefusedError, UnreachableError, UsageError
from orchestrator.text.terminal import printable

_EXIT_CODES = {"failed": RefusedError.exit_code, "unreachable": UnreachableError.exit_code}


@with_context
def command(
    context: Context,
    pool: str | None = option("--pool NAME", "Check this machine as a builder for that pool."),
    alert: bool = switch("--alert", "Also send a test message to the site's alert URLs."),
    as_json: bool = options.JSON,
) -> None:
    """Covers builders, interpreters and disk.

    Exits 1 if a check fails, and 3 if the store or Temporal is unreachable.
    """
    if alert and (pool or not context.site.alerts.urls):
        raise UsageError(
            "--alert needs `urls` under [alerts] in the site file, and takes no --pool"
        )
    config = context.config if recipe_files(context.folder) else None
    checks = list(doctor.examine(context.site, config, context.store, pool, alert=alert))
    code = max(_EXIT_CODES.get(check.state, 0) for check in checks)
    document = {"ok": not code, "checks": [asdict(check) for check in checks]}
    print_result(as_json, document, map(printable, _lines(checks)))
    raise typer.Exit(code)


def _lines(checks: list[Check]) -> Iterator[str]:
    names = [f"{check.name} [{check.pool}]" if check.pool else check.name for check in checks]
    states, width = max(len(check.state) for check in checks), max(map(len, names))
    for name, check in zip(names, checks, strict=True):
        yield f"{check.state:<{states}}  {name:<{width}}  {check.detail}"
