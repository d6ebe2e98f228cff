"""Marks on stored fields, from which a document gets the lowest format that its content needs.

Format 1 is what the first release reads, and it forbids unknown keys and values. A reader of
format 2 carries them through, so something advisory never needs more than `Since(2)`. Something
that an older reader would act on wrongly takes the next number, and raises `NEWEST`.

Nothing here imports pydantic until a model is built, because `verify` starts without it.
"""

from collections.abc import Collection
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

#: The highest format that this version reads.
NEWEST = 2


def note(info: Any, needed: int) -> None:
    """From a pydantic serializer, tell `documents.encode` that the value needs this format."""
    if info.context is not None:
        info.context.add(needed)


@dataclass(frozen=True)
class Since:
    """Marks a field that needs this format, unless it holds its default or one of `unless`.

    A field that is `open` names things of which later versions may know more, such as rules.
    It takes any word, and whoever reads it must expect unknown ones.
    """

    format: int
    unless: Collection[str] = ()
    open: bool = False

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        def write(value: Any, plainly: Any, info: Any) -> Any:
            if value not in self.unless:
                note(info, self.format)
            return plainly(value)

        return _written_by(write, core_schema.str_schema() if self.open else handler(source))


@dataclass(frozen=True)
class SinceEnding:
    """Marks a text that needs this format if it has that ending."""

    format: int
    ending: str

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        def write(value: str, plainly: Any, info: Any) -> Any:
            if value.endswith(self.ending):
                note(info, self.format)
            return plainly(value)

        return _written_by(write, handler(source))


class KeepsUnknownKeys:
    """Marks a plain dataclass, whose unknown keys pydantic reads but would not write again."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        assert is_dataclass(source)
        known = {field.name for field in fields(source)}

        def write(value: Any, plainly: Any, info: Any) -> Any:
            unknown = {key: each for key, each in vars(value).items() if key not in known}
            note(info, 2 if unknown else 1)
            return plainly(value) | unknown

        return _written_by(write, handler(source))


def _written_by(write: Any, schema: Any) -> Any:
    from pydantic_core import core_schema

    serializer = core_schema.wrap_serializer_function_ser_schema(
        write, schema=schema, info_arg=True
    )
    return core_schema.no_info_after_validator_function(
        lambda value: value, schema, serialization=serializer
    )
