"""Values that people type and that documents store as one string."""

from abc import ABC, abstractmethod
from typing import Any, Self


class TextValue(ABC):
    """A value that pydantic reads with `parse` and writes with `str`."""

    @classmethod
    @abstractmethod
    def parse(cls, text: str) -> Self:
        """Read the value from its text. Raises ValueError with a message for the user."""

    @classmethod
    def _from_input(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        if isinstance(value, str | int) and not isinstance(value, bool):
            return cls.parse(str(value))
        raise ValueError(f"expected a string in quotes, not {value!r}")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(
            cls._from_input,
            json_schema_input_schema=core_schema.union_schema(
                [core_schema.str_schema(), core_schema.float_schema()]
            ),
            serialization=core_schema.plain_serializer_function_ser_schema(
                str, when_used="json-unless-none"
            ),
        )
