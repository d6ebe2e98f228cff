"""The bases of all pydantic models, and field types that read what people type."""

import re
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    WithJsonSchema,
)

T = TypeVar("T")


#: The format that this version reads and writes. `store/migrations/` converts older stores.
FORMAT = 3


class Value(BaseModel):
    """A frozen value, in which an unknown key is an error.

    `defer_build` keeps models that a command does not use off its start-up.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed. Their names are checked, and their values are not."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        changed = self.model_copy(update=changes)
        changed.model_post_init(None)
        return changed

    def model_post_init(self, _: Any, /) -> None:
        """Share the set of given fields, which would be half of the value's memory."""
        given = _shared_set(frozenset(self.model_fields_set))
        object.__setattr__(self, "__pydantic_fields_set__", given)


_shared_set = cache(set[str])


class Document(Value):
    """A value with a key of its own in the store.

    Defaults are not stored, so changing a field's default takes a step in `store/migrations/`.
    """

    #: Whether a damaged one counts as absent, because the work that it served can be done again.
    DISPOSABLE: ClassVar[bool] = False
    #: Whether a process keeps the one that it has read or written, for the next reading.
    CACHED: ClassVar[bool] = True

    format: int = Field(default=FORMAT, exclude=True, repr=False)


class Table(Value):
    """A table of a recipe or the site file: keys have hyphens, docstrings describe them."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
    )


def now() -> datetime:
    """This moment, in UTC."""
    return datetime.now(UTC)


class _OneOrMore:
    """Tells the JSON schema that a lone item may stand for a list."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        many = handler(schema)
        return {"anyOf": [many["items"], many]}


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


#: A list, for which one item may stand.
Many = Annotated[tuple[T, ...], BeforeValidator(_listed), _OneOrMore()]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
#: A hundred years, which stands for anything longer; and what no date could have added to it.
_FOR_EVER, _LONGEST = 36500 * 86400, 2e11
_NUMBER = r"(\d+(?:\.\d+)?)\s*"
_SPAN = re.compile(
    _NUMBER + r"(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*"
)
_BYTES = re.compile(_NUMBER + r"(?:([kmgt])(i?))?b?")


def parse_duration(value: object) -> float:
    """Seconds from `90s`, `1h30m`, `7 days`, or a number of seconds."""
    seconds = _seconds(value)
    if seconds > _LONGEST:
        raise ValueError(f"'{str(value)[:40]}' is too long; the most is '{_FOR_EVER // 86400}d'")
    return float(min(seconds, _FOR_EVER))


def _seconds(value: object) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and value >= 0:
        return value
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _SPAN.sub("", text):
        raise ValueError(f"'{value}' is not a duration; write it like '90s', '1h30m' or '7d'")
    return sum(float(count) * _SECONDS[unit[0]] for count, unit in _SPAN.findall(text))


def format_duration(seconds: float) -> str:
    """A duration in its two largest units: `1h30m`, `45s`."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    left = round(seconds)
    parts: list[str] = []
    for unit in "dhms":
        count, left = divmod(left, _SECONDS[unit])
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def parse_size(value: object) -> int:
    """Bytes from `100MB`, `1.5 GiB`, or a number of bytes."""
    match = _BYTES.fullmatch(str(value).strip().lower())
    if not match or len(match[1]) > 30:
        raise ValueError(f"'{value}' is not a size; write it like '100MB' or '2GiB'")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def _variable(value: object) -> object:
    if isinstance(value, bool):
        return str(int(value))
    return str(value) if isinstance(value, int) else value


_TEXT_OR_NUMBER = {"type": ["string", "number"]}

Duration = Annotated[
    float, BeforeValidator(parse_duration), WithJsonSchema({**_TEXT_OR_NUMBER, "x-unit": "seconds"})
]
Size = Annotated[int, BeforeValidator(parse_size), WithJsonSchema(_TEXT_OR_NUMBER)]
#: The value of an environment variable; `true` is `1`.
Variable = Annotated[
    str, BeforeValidator(_variable), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
