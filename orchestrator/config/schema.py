"""The JSON schemas, from the same models that validate."""

from typing import Any, Literal

from pydantic.json_schema import GenerateJsonSchema

from orchestrator.config.recipe import RecipeFile
from orchestrator.config.site import Site
from orchestrator.model.text import TextValue


class _ForToml(GenerateJsonSchema):
    """A schema generator without nulls, which TOML lacks, or titles, which repeat the keys."""

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        generated = super().default_schema(schema)
        if generated.get("default", "") in (None, [], {}):
            del generated["default"]
        return generated

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, tuple):
            return [str(item) if isinstance(item, TextValue) else item for item in dft]
        return super().encode_default(dft)


def json_schema(file: Literal["recipe", "site"]) -> dict[str, Any]:
    """The JSON schema of a recipe or of the site file, for editors."""
    model = RecipeFile if file == "recipe" else Site
    return {
        "$schema": _ForToml.schema_dialect,
        **model.model_json_schema(schema_generator=_ForToml),
    }
