"""Print, as JSON, the `documents`, `flags` or `api` of the Nightwheel that this Python has.

The release runs it too, so it imports nothing that the release lacks.
"""

import dataclasses
import importlib
import inspect
import io
import json
import re
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import orchestrator
from orchestrator.model.base import Document

REQUIRED = "no default"


def documents():
    package = Path(orchestrator.__file__).parent
    for file in package.rglob("*.py"):
        if re.search(r"^class .*\bDocument\b", file.read_text(encoding="utf-8"), re.MULTILINE):
            importlib.import_module(
                ".".join(file.relative_to(package.parent).with_suffix("").parts)
            )
    return {kind.__name__: shape(kind) for kind in _subclasses(Document)}


def shape(kind):
    """By stored key: the default, the `Literal` values, the `Since` mark and the fields within."""
    found = {}
    for key, annotation, default in _fields(kind):
        plain = to_jsonable_python(_without_defaults(default), fallback=repr)
        field = {"default": plain, "values": [], "fields": {}, "marked": False, "unless": []}
        _look_into(annotation, field)
        found[key] = field
    return found


def _subclasses(kind):
    return [each for child in kind.__subclasses__() for each in (child, *_subclasses(child))]


def _without_defaults(value):
    is_model = isinstance(value, BaseModel)
    return value.model_dump(mode="json", exclude_defaults=True) if is_model else value


def _fields(kind):
    if issubclass(kind, BaseModel):
        kind.model_rebuild()
        for name, field in kind.model_fields.items():
            default = field.get_default(call_default_factory=True)
            annotation = Annotated[field.annotation, None, *field.metadata]
            yield field.alias or name, annotation, REQUIRED if field.is_required() else default
    elif hasattr(kind, "_fields"):  # stored as a list, so the position is the key
        for number, annotation in enumerate(get_type_hints(kind, include_extras=True).values()):
            yield str(number), annotation, REQUIRED
    elif dataclasses.is_dataclass(kind) and not hasattr(kind, "parse"):
        hints = get_type_hints(kind, include_extras=True)
        for field in dataclasses.fields(kind):
            default = REQUIRED if field.default is dataclasses.MISSING else field.default
            if field.default_factory is not dataclasses.MISSING:
                default = field.default_factory()
            yield field.name, hints[field.name], default


def _look_into(annotation, field):
    if get_origin(annotation) is Literal:
        field["values"] += get_args(annotation)
    elif type(annotation).__name__ == "Since":
        field.update(marked=True, unless=list(annotation.unless))
    elif get_args(annotation):
        for part in get_args(annotation):
            _look_into(part, field)
    elif isinstance(annotation, type):
        field["fields"] |= shape(annotation)


def flags():
    commands = re.findall(r"^  ([a-z][\w-]*)  ", _help().partition("Options:")[2], re.MULTILINE)
    found = {}
    for name in ("", *commands):
        options = re.findall(r"^  (-\S.*?)(?:  |$)", _help(*name.split()), re.MULTILINE)
        found[name] = re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", " ".join(options))
    return found


def _help(*command):
    from orchestrator.cli.app import main

    sys.argv = ["nightwheel", *command, "--help"]
    with redirect_stdout(io.StringIO()) as said, suppress(SystemExit):
        main()
    return said.getvalue()


def api():
    module = importlib.import_module("orchestrator.api")
    return {name: _members(getattr(module, name)) for name in module.__all__}


def _members(thing):
    """A function's parameters, or a class's fields and public attributes."""
    if not isinstance(thing, type):
        return list(inspect.signature(thing).parameters)
    ours = [base for base in thing.__mro__ if base.__module__.startswith("orchestrator")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(name for name in names if not name.startswith(("_", "model_")))


if __name__ == "__main__":
    print(json.dumps({"documents": documents, "flags": flags, "api": api}[sys.argv[1]]()))
