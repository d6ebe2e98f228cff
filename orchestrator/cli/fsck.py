"""`nightwheel fsck`."""

from collections.abc import Iterator
from dataclasses import asdict

import typer

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import option, switch
from orchestrator.cli.output import print_result
from orchestrator.config.site import public_address
from orchestrator.errors import parsed
from orchestrator.index.fsck.check import Checked, fsck
from orchestrator.runs.damage import NIGHT_KINDS
from orchestrator.runs.publishing.provenance import trusted_keys
from orchestrator.runs.stranded import check_upstreams
from orchestrator.runs.upstreams import follow_unpinned
from orchestrator.store import runs
from orchestrator.text.words import counted


@with_context
def command(
    context: Context,
    repair: bool = switch("--repair", "Mend what is damaged, lost or out of date."),
    quick: bool = switch("--quick", "Compare only the sizes of files, not their hashes."),
    public_url: str | None = option("--public-url URL", "Overrides the site's `public-url`."),
    as_json: bool = options.JSON,
) -> None:
    """Reads every stored document, and the pages as users see them. Exits 1 if an error remains."""
    context.log_in_to_upstreams()
    given = public_url and parsed("--public-url", public_address, public_url)
    public_url = given or context.site.public_url
    checked = fsck(
        context.store,
        repair=repair,
        quick=quick,
        public_url=public_url,
        others=NIGHT_KINDS,
        beyond=check_upstreams,
        keys=trusted_keys(context.site.provenance) if context.site.provenance else (),
    )
    if repair:
        follow_unpinned(context.coordinator)
        context.coordinator.reporter.refresh(runs.run_ids(context.store, None))
    lines = _lines(checked, context.store.location, repair)
    print_result(as_json, {"ok": checked.ok, **asdict(checked)}, lines)
    if not checked.ok:
        raise typer.Exit(1)


def _lines(checked: Checked, location: str, repaired: bool) -> Iterator[str]:
    for problem in checked.problems:
        label = "repaired" if problem.repaired else problem.severity
        yield f"{label} [{problem.kind}] {problem.key}: {problem.message}"
    scope = f"{counted(checked.files, 'file')} of {counted(checked.projects, 'project')}"
    if not checked.ok:
        mendable = not repaired and any(error.kind != "public" for error in checked.errors)
        hint = " `nightwheel fsck --repair` mends what it can." * mendable
        yield f"{counted(len(checked.errors), 'error')} among {scope} in {location}.{hint}"
    elif checked.projects:
        yield f"Sound: {scope} in {location}."
    else:
        yield f"Nothing is published in {location}. Is that the store that you mean?"
