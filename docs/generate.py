"""Write the reference pages that come from the code: `make docs`."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from orchestrator.cli.app import COMMANDS, GROUPS, load
from orchestrator.config.schema import json_schema
from orchestrator.model.base import format_duration

COMMANDS_HEAD = """\
# Commands

<!-- Written by `make docs` from the code. -->

Results go to standard output, and progress and logs to standard error. A `TIME` is written like
`90s`, `1h30m` or `7d`. `nightwheel --install-completion` sets up shell completion.

| Exit code | Meaning |
|---|---|
| 0 | Yes |
| 1 | No: a required target has no wheel, a wheel is rejected, a package is unavailable |
| 2 | Wrong usage or configuration |
| 3 | The work could not be done: a store, index or engine is unreachable |
| 130 | Interrupted, by Ctrl-C or SIGTERM |
"""
SETTINGS_HEAD = """\
# Settings

<!-- Written by `make docs` from the code. -->

Every key, with its default after the `=`. [Recipes](recipes.md) says how they combine. Editors can
use the JSON schemas of a [recipe](schema/recipe.json) and of the [site file](schema/site.json).
"""


def one_line(text: str) -> str:
    return " ".join(text.split())


def code(words: list[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def setting(key: str, spec: dict, is_required: bool) -> str:
    """A key's entry, with its default as a person would write it."""
    value, text = spec.get("default", ""), one_line(spec["description"])
    if value and spec.get("x-unit") == "seconds":
        value = format_duration(value)
    elif isinstance(value, int) and value >= 10**6:
        units = ((10**9, "GB"), (10**6, "MB"), (2**20, "MiB"), (1, "B"))
        value = next(f"{value // scale}{unit}" for scale, unit in units if not value % scale)
    choices = spec.get("enum", ())
    if 1 < len(choices) < 6 and not all(f"`{choice}`" in text for choice in choices):
        text += f" One of {code(choices)}."
    default = f" = {json.dumps(value)}" * (value != "")
    return f"- `{key}{default}`{' (required)' * is_required}: {text}"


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


def tables(schema: dict, headers: dict[str, str], told: dict[str, dict]) -> Iterator[str]:
    """Each table of a file that is not in `headers` yet, by its shortest header.

    `told` gains the top-level keys, which a table that also has them only names.
    """
    found = [("", schema)]
    for header, model in found:
        for key, spec in model["properties"].items():
            name, inner = held_table(spec, f"{header.strip('[]')}.{key}".lstrip(".")) or ("", "")
            if name and name not in headers:
                headers[name] = inner
                found.append((inner, schema["$defs"][name]))
    told |= schema["properties"]
    for header, model in sorted(found, key=lambda table: table[0].strip("[]")):
        own, inside = [], []
        for key, spec in model["properties"].items():
            if (table := held_table(spec, key)) and "description" not in spec:
                inside.append(headers[table[0]])
            elif header and told.get(key) == spec:
                inside.append(key)
            else:
                own.append(setting(key, spec, key in model.get("required", ())))
        if header:
            holds = f" It can hold {code(sorted(inside))}." * bool(inside)
            yield f"\n### `{header}`\n\n{one_line(model['description'])}{holds}"
        yield from ["", *own] if own else ()


def settings() -> Iterator[str]:
    headers, told = {}, {}
    yield f"{SETTINGS_HEAD}\n## A recipe"
    yield from tables(json_schema("recipe"), headers, told)
    yield "\n## The site file"
    yield from tables(json_schema("site"), headers, told)


def name_of(parameter) -> str:
    return parameter.opts[-1] if parameter.param_type_name == "option" else parameter.metavar


def flag(parameter) -> str:
    """An argument's or a flag's entry."""
    usage, text = name_of(parameter), parameter.help
    if parameter.param_type_name == "option":
        value = parameter.metavar or "|".join(getattr(parameter.type, "choices", ()))
        usage = f"{', '.join(parameter.opts)} {value}".strip()
        default = " Required." if parameter.required else f" Default: `{parameter.default}`."
        text += default * bool(parameter.show_default)
        text += f" Also `{parameter.envvar}`." * bool(parameter.envvar)
    return f"- `{usage}`: {text}"


def commands() -> Iterator[str]:
    loaded = {name: load(name) for name in COMMANDS}
    uses = Counter(flag(each) for command in loaded.values() for each in command.params)
    yield f"{COMMANDS_HEAD}\n## Shared arguments\n"
    yield from (entry for entry, count in uses.most_common() if count > 1)
    for task, names in GROUPS.items():
        yield f"\n## {task}"
        for name in names:
            parameters = loaded[name].params
            yield f"\n### `{name}`\n\n{one_line(loaded[name].help)}"
            if own := [entry for entry in map(flag, parameters) if uses[entry] == 1]:
                yield from ("", *own)
            if shared := [name_of(each) for each in parameters if uses[flag(each)] > 1]:
                yield f"\n[Shared](#shared-arguments): {code(shared)}."


def pages() -> dict[str, str]:
    texts = {"settings.md": "\n".join(settings()), "commands.md": "\n".join(commands())}
    for file in ("recipe", "site"):
        texts[f"schema/{file}.json"] = json.dumps(json_schema(file), indent=2)
    return {name: text.rstrip() + "\n" for name, text in texts.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).parent.joinpath(name).write_text(text, encoding="utf-8")
