"""A project's cibuildwheel commands, as a recipe would have them."""

import re
import shlex
from typing import TYPE_CHECKING, Any

from orchestrator.model import placeholders
from orchestrator.model.requirements import as_requirement

if TYPE_CHECKING:
    from cibuildwheel.options import BuildOptions


def as_test_table(build: "BuildOptions", project: str) -> dict[str, Any]:
    """The table `[test]` that does what cibuildwheel's test step would."""
    requires = [f"{project}{build.test_extras}"] * bool(build.test_extras)
    steps = [in_source(build.before_test)] if build.before_test else []
    if all(map(as_requirement, build.test_requires)):
        requires += build.test_requires
    else:  # such as `-r FILE`
        steps.append(in_source(f"pip install {shlex.join(build.test_requires)}"))
    if build.test_sources:
        steps.append(f"tar -cC {{project}} {shlex.join(build.test_sources)} | tar -x")
    if assignments := build.test_environment.assignments:
        steps.insert(0, f"export {' '.join(map(repr, assignments))}")
    command = (build.test_command or "").strip()
    steps.append(_grouped(command) if steps and re.search(r"[\n;|]", command) else command)
    return {
        **({"requires": requires} if requires else {}),
        "command": as_ours(" && ".join(steps)),
    }


def in_source(command: str) -> str:
    """The command, started in the source's root."""
    return _grouped(f"cd {{project}} && {command.strip()}")


def _grouped(command: str) -> str:
    return f"({command}\n)" if re.search(r"[\n#]", command) else f"({command})"


def as_ours(text: str) -> str:
    """cibuildwheel's placeholders as a recipe has them. Any other braces stay text."""

    def translated(match: re.Match[str]) -> str:
        if match[1] in ("project", "package", "wheel"):
            return match[0].replace("project", "source")
        is_special = match[1] in placeholders.NAMES or placeholders.mistakes(match[0], ())
        return f"{{{match[0]}}}" if is_special else match[0]

    return re.sub(r"(?<!\$)\{([\w.-]+)\}", translated, text.strip())
