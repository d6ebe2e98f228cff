"""What a recipe adds to a cibuildwheel build. scripts/hook.py carries it out, as `before-build`."""

import json
from collections.abc import Sequence
from pathlib import PurePath

from orchestrator.runner import compilers
from orchestrator.runner.place import Place
from orchestrator.runner.workbench import SCRIPTS


def command(
    place: Place,
    *,
    install: Sequence[str],
    cache: compilers.Cache,
    own_build: str | list[str] | None,
) -> str:
    """Write the hook's plan, and return the command that carries it out.

    `own_build` stands in for cibuildwheel's build.
    """
    bench = place.bench
    before = map(place.command, bench.settings.build.before)
    commands: list[str | list[str]] = [*map(place.handed_on, before)]
    commands += [["python", *script] for script in compilers.preparation(place, cache)]
    plan = {
        "package": str(place.package),
        "out": str(place.out),
        "python_file": str(python_file(place)),
        "install": list(install),
        "commands": [*commands, own_build] if own_build else commands,
        "hand_over": bool(own_build),
        "pure": bench.settings.build.kind == "pure",
    }
    file = bench.workspace.root / "hook.json"
    file.write_text(json.dumps(plan), encoding="ascii")
    hook, plan_file = place.bring(SCRIPTS / "hook.py"), place.bring(file)
    return place.command("python {hook} {plan}", hook=hook, plan=plan_file)


def after(place: Place, first: str, then: str) -> str:
    """A command that runs `first` and, if that succeeds, `then`.

    `first` may end in a comment, so cibuildwheel's own joining will not do.
    """
    if not first:
        return then
    return f"{place.handed_on(first)} && {then}" if place.windows else f"(\n{first}\n) && {then}"


def python_file(place: Place) -> PurePath:
    """Where the hook leaves the path of the interpreter that cibuildwheel chose."""
    return place.scratch / "python-path"
