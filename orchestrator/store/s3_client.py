"""boto3's client, with every request retried by tenacity."""

from collections.abc import Callable
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from tenacity import (
    Retrying,
    retry_if_exception,
    stop_after_attempt,
    stop_after_delay,
    wait_random_exponential,
)
from urllib3.exceptions import HTTPError

FAULTS = (exceptions.BotoCoreError, exceptions.ClientError, HTTPError)

_BROKEN_CONNECTION = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    HTTPError,
)
# 409 is how AWS answers two conditional writes at one moment; the second try gets the verdict.
_PASSING_STATUS = {408, 409, 429, 500, 502, 503, 504}
_PASSING_CODES = {"RequestTimeout", "SlowDown", "InternalError", "IncompleteBody", "BadDigest"}


def error_code(error: BaseException) -> str:
    """The code with which S3 refused a request; empty for any other error."""
    if isinstance(error, exceptions.ClientError):
        return error.response.get("Error", {}).get("Code", "")
    return ""


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in _PASSING_STATUS or error_code(error) in _PASSING_CODES
    return isinstance(error, _BROKEN_CONNECTION)


def explain(error: BaseException) -> str:
    """An error of boto3 in plain words: what went wrong, and what to try."""
    if isinstance(error, exceptions.NoCredentialsError):
        return "no AWS credentials were found; set AWS_PROFILE, or the AWS_* key variables"
    if error_code(error) == "NoSuchBucket":
        return "the bucket does not exist; create it, or check AWS_ENDPOINT_URL"
    if error_code(error) in ("AccessDenied", "403"):
        return f"{error}; without s3:ListBucket, S3 also answers so for a key that does not exist"
    return str(error).replace(" (reached max retries: 0)", "")


class PatientClient:
    """An S3 client that repeats requests after passing faults.

    Has the methods of boto3's client, so that a multipart transfer repeats only a failed part.
    `patience` is for how many seconds a request is tried again.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        config = Config(
            connect_timeout=5,
            read_timeout=15,
            retries={"total_max_attempts": 1},
            max_pool_connections=64,
        )
        self.plain: Any = boto3.Session().client("s3", config=config)
        self.meta = self.plain.meta

    def retrying(self) -> Retrying:
        """Repeats a call after passing faults, for as long as the client's patience lasts."""
        return Retrying(
            retry=retry_if_exception(_is_passing),
            wait=wait_random_exponential(multiplier=0.05, max=2),
            stop=stop_after_delay(self._patience) & stop_after_attempt(2),
            reraise=True,
        )

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        def request(**arguments: Any) -> Any:
            if hasattr(arguments.get("Body"), "seek"):
                arguments["Body"].seek(0)
            return getattr(self.plain, operation)(**arguments)

        return self.retrying().wraps(request)
