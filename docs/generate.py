"""Write the reference pages that come from the code: `make docs`."""

import json
from collections.abc import Iterator
from pathlib import Path

from orchestrator.cli.app import COMMANDS, load
from orchestrator.config.schema import json_schema
from orchestrator.model.base import format_duration

NOTICE = "<!-- Written by `make docs` from the code. Edit the code. -->\n"
RECIPE_TABLES = {
    "RecipeFile": "Top level",
    "SourceTable": "`[source]`",
    "VersionRule": "`source.version`",
    "UpstreamTable": "`[upstream.NAME]`",
    "MatrixTable": "`[matrix]`",
    "AcceleratorTable": "`[accelerator.NAME]`",
    "BuildSettings": "`[build]`",
    "TestTable": "`[test]`",
    "FurtherTestTable": "`[[test.also]]`",
    "VerifySettings": "`[verify]`",
    "Waiver": "`[[verify.waive]]`",
    "Override": "`[[override]]`",
}
SITE_TABLES = {
    "Site": "Top level",
    "PoolSettings": "`[pools.NAME]`",
    "ReuseSettings": "`[reuse]`",
    "RetrySettings": "`[retries]`",
    "RetentionSettings": "`[retention]`",
    "AlertSettings": "`[alerts]`",
    "DashboardSettings": "`[dashboard]`",
    "ThirdPartySettings": "`[third-party]`",
}
COMMANDS_HEAD = """\
# Commands

Results go to standard output, and progress and logs to standard error.

| Exit code | Meaning |
|---|---|
| 0 | Yes |
| 1 | No: a required target has no wheel, a wheel is rejected, a package is unavailable |
| 2 | Wrong usage or configuration |
| 3 | The work could not be done: a store, index or engine is out of reach |
| 130 | Interrupted, by Ctrl-C or SIGTERM |

`nightwheel --install-completion` sets up shell completion. `SEL` is a
[selector](recipes.md#names). These flags mean the same wherever a command has them:
"""
SHARED = ("--recipes", "--store", "--json", "--log-format", "--quiet")


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def default_of(key: dict) -> str:
    value = key.get("default", "")
    if key.get("x-unit") == "seconds" and value:
        value = format_duration(value)
    return f"`{json.dumps(value)}`" if value != "" else ""


def tables(schema: dict, headings: dict[str, str]) -> Iterator[str]:
    for name, heading in headings.items():
        keys = schema["$defs"].get(name, schema)["properties"]
        yield f"\n### {heading}\n\n| Key | Default | Meaning |\n|---|---|---|"
        for key, spec in keys.items():
            if "description" in spec:
                yield f"| `{key}` | {default_of(spec)} | {cell(spec['description'])} |"


def settings() -> Iterator[str]:
    yield f"{NOTICE}\n# Every setting\n"
    yield "[Recipes](recipes.md) says how they combine. Editors can use the JSON schemas of a"
    yield "[recipe](schema/recipe.json) and of the [site file](schema/site.json), which"
    yield "`nightwheel schema` also prints.\n\n## A recipe"
    yield from tables(json_schema("recipe"), RECIPE_TABLES)
    yield "\n## The site file"
    yield from tables(json_schema("site"), SITE_TABLES)


def flags(parameters: list) -> Iterator[str]:
    yield "| Argument | Meaning |\n|---|---|"
    for parameter in parameters:
        words = [*parameter.opts, *parameter.secondary_opts] if parameter.opts[0][0] == "-" else []
        name = ", ".join(words) or parameter.metavar or parameter.name.upper()
        value = f" {parameter.metavar}" if words and parameter.metavar else ""
        variable = f" Also `{parameter.envvar}`." if parameter.envvar else ""
        yield f"| `{cell(name + value)}` | {cell(parameter.help or '')}{variable} |"


def commands() -> Iterator[str]:
    yield f"{NOTICE}\n{COMMANDS_HEAD}"
    yield from flags([p for p in load("run").params if p.opts[0] in SHARED])
    for name in COMMANDS:
        command = load(name)
        yield f"\n## `{name}`\n\n{command.help}\n"
        if own := [p for p in command.params if p.opts[0] not in SHARED]:
            yield from flags(own)


def pages() -> dict[str, str]:
    texts = {"settings.md": "\n".join(settings()), "commands.md": "\n".join(commands())}
    for file in ("recipe", "site"):
        texts[f"schema/{file}.json"] = json.dumps(json_schema(file), indent=2)
    return {name: text.rstrip() + "\n" for name, text in texts.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).parent.joinpath(name).write_text(text, encoding="utf-8")
