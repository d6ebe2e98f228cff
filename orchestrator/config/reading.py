"""Reads one TOML file into a model, and reports each mistake with its file and key."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.errors import suggestion
from orchestrator.model.credentials import without_credentials

M = TypeVar("M", bound=BaseModel)
Location = tuple[str | int, ...]

LARGEST_FILE = 1_000_000
_MOST_MISTAKES = 100
#: tomllib's time and memory grow with the square of a key's parts.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]+|"(?:\\.|[^"\\\n])*"|'[^'\n]*')[ \t]*){64}""")

_EXPECTED = {
    "dict_type": "a table",
    "model_type": "a table",
    "string_type": "a string in quotes",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
}


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, or as Notepad and PowerShell save it.

    Raises OSError and ValueError.
    """
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise ValueError(f"the file is larger than {LARGEST_FILE:,} bytes")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None


def parse_toml(text: str, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    """The tables of a TOML file. Raises ValueError and RecursionError."""
    if deep := _DEEP_KEY.search(text):
        line = text.count("\n", 0, deep.start()) + 1
        raise ValueError(f"line {line} has a key of more than 64 parts")
    return tomllib.loads(text, parse_float=parse_float)


def read_model(path: Path, model: type[M], mistakes: list[str]) -> M | None:
    """Read a TOML file into a model, adding what is wrong with it to `mistakes`.

    The model is returned without the wrong keys, so that later checks can report theirs too.
    """
    try:
        # A float stays the text that was typed, so that 3.10 is not 3.1.
        table = parse_toml(text := read_text(path), parse_float=str)
    except tomllib.TOMLDecodeError as error:
        mistakes.append(f"{path}: not valid TOML: {error}{_look_alike(text, str(error))}")
        return None
    except (OSError, ValueError, RecursionError) as error:
        mistakes.append(f"{path}: {getattr(error, 'strerror', None) or error}")
        return None
    try:
        return model.model_validate(table)
    except ValidationError as error:
        if (count := error.error_count()) > _MOST_MISTAKES:
            first = _describe(model, error.errors()[0])
            mistakes.append(f"{path}: {count:,} mistakes, of which the first is {first}")
            return None
        mistakes.extend(f"{path}: {_describe(model, found)}" for found in _distinct(error))
        return _without_mistakes(model, table, error)


def _look_alike(text: str, message: str) -> str:
    """A hint that names the character at a TOML error's place, if it is not ASCII.

    Text that was pasted from a page has quotes and spaces that only look right.
    """
    place = re.search(r"at line (\d+), column (\d+)", message)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if found.isascii() else f"; that is a {unicodedata.name(found, 'stray character')}"


def key_path(location: Location) -> str:
    """A key's place as messages write it: `override[2].build.timeout`, counting from 1."""
    text = ""
    for part in location:
        if isinstance(part, int):
            text += f"[{part + 1}]"
        elif not _is_pydantic_label(part):
            text += f".{part}" if re.fullmatch(r"[\w-]+", part) else f'."{part}"'
    return text.removeprefix(".")


def _is_pydantic_label(part: str) -> bool:
    return part.endswith("]")


def _distinct(error: ValidationError) -> Iterator[ErrorDetails]:
    found = error.errors()
    for one in found:
        # A list whose only items are wrong is also reported as too short.
        depth = len(one["loc"])
        if not any(len(o["loc"]) > depth and o["loc"][:depth] == one["loc"] for o in found):
            yield one


def _describe(model: type[BaseModel], error: ErrorDetails) -> str:
    kind, location, value = error["type"], error["loc"], error["input"]
    if kind == "extra_forbidden":
        problem = "unknown key" + _key_hint(model, location)
    elif kind == "missing":
        problem = "this key is required"
    elif kind == "literal_error":
        expected = error["ctx"]["expected"]
        hint = suggestion(str(value), re.findall(r"'(.*?)'", expected))
        problem = f"expected {expected}, not {value!r}{hint}"
    elif kind == "value_error":
        problem = str(error["ctx"]["error"])
    elif kind in ("too_short", "string_too_short"):
        problem = "cannot be empty"
    elif kind in _EXPECTED:
        problem = f"expected {_EXPECTED[kind]}, not {value!r}"
    else:
        problem = f"{error['msg'].replace('Input should', 'must')}, not {value!r}"
    return without_credentials(f"{key_path(location)}: {problem}")


def _tables(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _tables(argument)


def _keys(model: type[BaseModel]) -> dict[str, type[BaseModel] | None]:
    """Each key of a table, with the table that it holds, if any."""
    return {
        field.alias or name.replace("_", "-"): next(_tables(field.annotation), None)
        for name, field in model.model_fields.items()
    }


def _key_hint(root: type[BaseModel], location: Location) -> str:
    model, key = root, str(location[-1])
    for part in location[:-1]:
        model = _keys(model).get(str(part)) or model
    for name, table in _keys(root).items():
        if table and key in _keys(table) and key not in _keys(model):
            return f"; it belongs in [{name}]"
    if key in _keys(root):
        return "; it belongs at the top of the file, above every [table]"
    if key in ("branch", "tag", "commit", "rev") and "ref" in _keys(model):
        return "; did you mean 'ref'?"
    return suggestion(key, _keys(model)) or f"; the keys here are {', '.join(_keys(model))}"


def _without_mistakes(model: type[M], table: dict[str, Any], error: ValidationError) -> M | None:
    while _remove(table, error.errors()[0]["loc"]):
        try:
            return model.model_validate(table)
        except ValidationError as next_error:
            error = next_error
    return None


def _remove(container: Any, location: Location) -> bool:
    """Delete the deepest part of `location` that exists."""
    if not location or not isinstance(container, dict | list):
        return False
    head: Any = location[0]
    if head not in (container if isinstance(container, dict) else range(len(container))):
        return False
    if not _remove(container[head], location[1:]):
        del container[head]
    return True
