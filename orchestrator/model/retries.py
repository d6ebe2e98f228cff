"""The site file's `[retries]` table."""

from typing import Annotated

from pydantic import Field

from orchestrator.model.base import Duration, Table


class RetrySettings(Table):
    """How failures that may pass by themselves are tried again."""

    attempts: Annotated[int, Field(ge=1, le=20)] = 3
    """The most attempts that such failures give one job."""
    budget: Annotated[int, Field(ge=0)] = 20
    """The most retries in one night, over all jobs."""
    backoff: Duration = 5
    """The wait before the first retry. It grows fourfold with each further one."""
