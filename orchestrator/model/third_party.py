"""The site file's `[third-party]` table."""

from typing import Annotated

from packaging.utils import InvalidName, canonicalize_name
from pydantic import AfterValidator

from orchestrator.model.base import Many, Table


def _project(name: str) -> str:
    try:
        return canonicalize_name(name.strip(), validate=True)
    except InvalidName:
        raise ValueError(f"'{name}' is not a project's name; write it without a version") from None


_Projects = Many[Annotated[str, AfterValidator(_project)]]


class ThirdPartySettings(Table):
    """With this table, dependencies get pages that link upstream, so `--index-url` is enough."""

    index: str | None = None
    """The index that the pages link to. Default: the one that pip or uv uses here."""
    include: _Projects = ()
    """Projects that get a page although no wheel requires them."""
    exclude: _Projects = ()
    """Projects that never get a page."""
    extras: bool = False
    """Also follow the dependencies of the nightlies' own extras."""
