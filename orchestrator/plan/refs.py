"""`--ref [RECIPE=]REF`: the commits from which a night is to be frozen."""

from collections.abc import Mapping, Sequence

from orchestrator.config.load import Config
from orchestrator.errors import UsageError, suggestion
from orchestrator.model.plan import Plan
from orchestrator.plan.snapshots import sharing_source


def parse_refs(config: Config, texts: Sequence[str], flag: str = "--ref") -> dict[str, str]:
    """The ref of each recipe that is named, or shares its source with one that is."""
    refs: dict[str, str] = {}
    for text in texts:
        name, _, ref = (
            text.partition("=") if "=" in text else (_only_source(config, flag), "", text)
        )
        if name not in config.recipes:
            hint = suggestion(name, config.recipes)
            raise UsageError(f"{flag}: there is no recipe '{name}'{hint}")
        if not ref.strip():
            raise UsageError(f"{flag}: '{text}' names no branch, tag or commit")
        for other in sharing_source(config, name):
            if refs.setdefault(other, ref) != ref:
                raise UsageError(
                    f"{flag}: {other} would be built from both '{refs[other]}' and '{ref}'; "
                    "recipes of one repository share one commit"
                )
    return refs


def require_frozen_from(plan: Plan, refs: Mapping[str, str]) -> None:
    """Refuse a ref for a recipe that the night has frozen from another."""
    kind = "night" if plan.night.is_nightly else "run"
    for name, ref in refs.items():
        if not (planned := plan.recipes.get(name)) or planned.error:
            continue
        source = planned.source
        if source.ref != ref and not (len(ref) >= 7 and (source.commit or "").startswith(ref)):
            raise UsageError(
                f"the {kind} {plan.night} has already frozen {name}, from "
                f"{(source.commit or source.origin)[:12]}; `nightwheel rebuild {name} --ref {ref} "
                f"--date {plan.night}` builds it from that ref"
            )


def _only_source(config: Config, flag: str) -> str:
    first = next(iter(config.recipes))
    if len(sharing_source(config, first)) != len(config.recipes):
        raise UsageError(
            f"{flag}: the recipes have several sources, so name one, as in {flag} {first}=REF"
        )
    return first
