"""Write the reference pages that come from the code: `make docs`."""

import json
from collections.abc import Iterator
from pathlib import Path

from orchestrator.cli.app import COMMANDS, load
from orchestrator.config.schema import json_schema
from orchestrator.model.base import format_duration

NOTICE = "<!-- Written by `make docs` from the code. Edit the code. -->\n"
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


def held_table(spec: dict, path: str) -> tuple[str, str] | None:
    """The model of the table that a key holds, if any, and that table's header in TOML."""
    if "$ref" in spec:
        return spec["$ref"].rpartition("/")[2], f"[{path}]"
    for named in (spec.get("additionalProperties"), *spec.get("patternProperties", {}).values()):
        if isinstance(named, dict):
            return held_table(named, f"{path}.NAME")
    if "items" in spec:
        return held_table(spec["items"], f"[{path}]")
    found = (held_table(choice, path) for choice in spec.get("anyOf", ()))
    return max(filter(None, found), key=lambda table: len(table[1]), default=None)


def tables(schema: dict, headers: dict[str, str]) -> Iterator[str]:
    """Each table of a file that is not in `headers` yet, by its shortest header."""
    found = [("", schema)]
    for header, model in found:
        for key, spec in model["properties"].items():
            name, inner = held_table(spec, f"{header.strip('[]')}.{key}".lstrip(".")) or ("", "")
            if name and name not in headers:
                headers[name] = inner
                found.append((inner, schema["$defs"][name]))
    for header, model in sorted(found, key=lambda table: table[0].strip("[]")):
        yield f"\n### `{header}`\n\n{cell(model['description'])}" if header else "\n### Top level"
        yield "\n| Key | Default | Meaning |\n|---|---|---|"
        inside = []
        for key, spec in model["properties"].items():
            if (table := held_table(spec, key)) and "description" not in spec:
                inside.append(f"`{headers[table[0]]}`")
            else:
                yield f"| `{key}` | {default_of(spec)} | {cell(spec['description'])} |"
        if header and inside:
            yield f"\nIt can also hold {', '.join(sorted(inside))}."


def settings() -> Iterator[str]:
    yield f"{NOTICE}\n# Every setting\n"
    yield "[Recipes](recipes.md) says how they combine. Editors can use the JSON schemas of a"
    yield "[recipe](schema/recipe.json) and of the [site file](schema/site.json), which"
    yield "`nightwheel schema` also prints.\n\n## A recipe"
    headers: dict[str, str] = {}
    yield from tables(json_schema("recipe"), headers)
    yield "\n## The site file"
    yield from tables(json_schema("site"), headers)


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
