"""`nightwheel init`."""

from contextlib import suppress

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    argument,
    option,
    repeated,
    switch,
)
from orchestrator.cli.output import ask, has_terminal, print_result
from orchestrator.config.load import recipe_files
from orchestrator.errors import UsageError
from orchestrator.model.site import PoolSettings
from orchestrator.model.target import Platform
from orchestrator.plan.init import workflows
from orchestrator.plan.init.recipes import InitRequest, Starter, write_again, write_recipes
from orchestrator.runner.places.container import ContainerEngine
from orchestrator.system import process


@with_context
def command(
    context: Context,
    source: str | None = argument("[SOURCE]", "A folder, git URL, sdist or package name.", None),
    name: str | None = option("--name NAME", "The recipe's name. Default: the project's."),
    ref: str | None = option("--ref REF", "The branch, tag or commit to follow."),
    subdirectory: str | None = option("--subdirectory DIR", "The package's folder in the source."),
    packages: list[str] = repeated("--package NAME", "Take this package, and those it needs."),
    everything: bool = switch("--all", "Take every package in the source."),
    github: bool = switch("--github", "Also write the whole matrix, and GitHub workflows."),
    as_json: bool = options.JSON,
) -> None:
    """An edited recipe is never overwritten.

    With `--github`, SOURCE defaults to the existing recipes, or else this folder.
    """
    if source is None and not github:
        raise UsageError("name the SOURCE: a folder, git URL, sdist or package name")
    repository = workflows.repository_for(context.folder, source) if github else None
    request = InitRequest(
        source=source or ".",
        folder=context.folder,
        name=name,
        ref=ref,
        subdirectory=subdirectory,
        packages=packages,
        everything=everything,
        confirm=ask if has_terminal() and not as_json else None,
        github=github,
        runs_cibuildwheel=_runs_cibuildwheel,
    )
    chooses = source or name or ref or subdirectory or packages or everything
    is_again = not chooses and recipe_files(context.folder)
    starters = write_again(request) if is_again else write_recipes(request)
    written = [
        {
            "recipe": s.path,
            "project": s.project,
            "kind": s.kind,
            "builder": s.builder,
            "not_taken": s.not_taken,
        }
        for s in starters
    ]
    lines = [line for starter in starters for line in _lines(starter)]
    result: dict[str, object] = {**(written[0] if written else {}), "recipes": written}
    if repository:
        hosted = workflows.write(repository, context.folder, context.location)
        result |= {"files": hosted.files, "notes": hosted.notes, "steps": hosted.steps}
        lines += [*(f"Wrote {file}." for file in hosted.files), *hosted.notes, "", "What remains:"]
        lines += [f"{number}. {step}" for number, step in enumerate(hosted.steps, 1)]
    else:
        flags = f" --recipes {process.quote(context.folder)}" * (context.folder != DEFAULT_RECIPES)
        lines.append(f"Build tonight's wheels with: nightwheel run{flags}")
    print_result(as_json, result, lines)


def _lines(starter: Starter) -> list[str]:
    if starter.kept:
        return [f"Kept {starter.path}, which is edited. To have it written anew, delete it."]
    lines = [
        f"Wrote {starter.path} for {starter.project} ({starter.kind}, builder {starter.builder})."
    ]
    if starter.not_taken:
        lines.append(f"Not taken from its cibuildwheel settings: {', '.join(starter.not_taken)}.")
    return [*lines, *starter.notes]


def _runs_cibuildwheel(image: str, may_fetch: bool) -> bool:
    """On macOS it does not, because it would install its Pythons with sudo."""
    if not image:
        return Platform.host().row.cibuildwheel == "windows"
    if not isinstance(engine := ContainerEngine.find(PoolSettings()), str):
        with suppress(OSError):
            return may_fetch or bool(engine.ask("image", "inspect", "--", image))
    return False
