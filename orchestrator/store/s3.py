"""A store in an S3 bucket, reached with boto3's usual credentials and endpoint settings."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

from boto3.s3.transfer import TransferConfig
from s3transfer.manager import TransferManager
from tenacity import Retrying, retry_if_exception, stop_after_attempt

from orchestrator.errors import UsageError
from orchestrator.model.credentials import without_credentials
from orchestrator.store import layout
from orchestrator.store.base import (
    ABSENT,
    Blob,
    ConflictError,
    Entry,
    MissingKeyError,
    Store,
    StoreError,
    Unfinished,
    is_key,
)
from orchestrator.store.s3_client import (
    FAULTS,
    PIECE,
    PatientClient,
    TrickleError,
    error_code,
    explain,
    in_time,
    may_pass,
)

_PART = 16 << 20


class S3Store(Store):
    """A store in a bucket of S3, or of a server that speaks its protocol."""

    slash_keys = True

    def __init__(self, bucket: str, prefix: str = "", *, patience: float = 15) -> None:
        self._bucket = bucket
        self._prefix = f"{prefix}/" if prefix else ""
        self.location = f"s3://{bucket}/{prefix}".removesuffix("/")
        try:
            self._client = PatientClient(patience)
        except (*FAULTS, ValueError) as error:
            raise UsageError(f"the AWS settings for {self.location} are wrong: {error}") from None

    @property
    def url(self) -> str:
        endpoint = without_credentials(self._client.meta.endpoint_url).rstrip("/")
        return f"{endpoint}/{self._bucket}/{quote(self._prefix)}"

    def get(self, key: str) -> Blob | None:
        return self._get(key)

    def get_changed(self, key: str, etag: str) -> Blob | None:
        return self._get(key, unless=etag)

    def get_start(self, key: str, size: int) -> Blob | None:
        blob = self._get(key, last=size - 1)
        # An empty object has no first byte, and the refusal does not give its etag.
        return self._get(key) if blob and not blob.etag else blob

    def _get(self, key: str, *, unless: str = "", last: int | None = None) -> Blob | None:
        with suppress(MissingKeyError):
            return self._read(key, 0, last, unless)
        return None

    def _read(self, key: str, start: int, last: int | None, unless: str = "") -> Blob:
        def read() -> Blob:
            request = self._at(key) | ({"IfNoneMatch": unless} if unless else {})
            with closing(_Download(self._client, request, start, last)) as download:
                return Blob(b"".join(iter(download.read, b"")), download.etag)

        with self._trying("read", key):
            return self._client.retrying()(read)

    def put(self, key: str, data: bytes, *, expect: str | None = None) -> str:
        request = {**self._at(key), **_headers(key), **_condition(expect), "Body": data}
        retrying = self._client.retrying()
        try:
            with self._trying("write", key):
                return str(retrying(self._client.once, "put_object", **request)["ETag"])
        except (ConflictError, MissingKeyError):
            # A repeated write loses against its own first try, if only the answer was lost.
            stored = self.get(key) if retrying.statistics["attempt_number"] > 1 else None
            if stored and stored.data == data:
                return stored.etag
            raise ConflictError(f"{key} was changed by another writer") from None

    def stat(self, key: str) -> Entry | None:
        with suppress(MissingKeyError), self._trying("read", key):
            found = self._client.head_object(**self._at(key))
            return _entry(key, found["ContentLength"], found)
        return None

    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        download = _Download(self._client, self._at(key), start)
        with self._trying("read", key), closing(download):
            while piece := self._client.retrying()(download.read):
                yield piece

    def read_part(self, key: str, start: int, size: int) -> bytes:
        return self._read(key, start, start + size - 1).data

    def upload(self, key: str, file: Path) -> None:
        with self._trying("write", key):
            self._transfer("upload", str(file), key, _headers(key))

    def download(self, key: str, file: Path) -> None:
        pieces = self.stream(key)
        first = next(pieces, b"")
        with file.open("wb") as target:
            target.write(first)
            target.writelines(pieces)

    def copy(self, source: str, key: str) -> None:
        extra = {**_headers(key), "MetadataDirective": "REPLACE"}
        with self._trying("copy", source):
            # A page needs no parts, and MinIO takes none for a key that ends in a slash.
            if key.startswith((layout.HTML, layout.JSON, layout.STATUS)):
                self._client.copy_object(CopySource=self._at(source), **self._at(key), **extra)
            else:
                self._transfer("copy", self._at(source), key, extra)

    def list(self, prefix: str) -> Iterator[Entry]:
        for page in self._pages(prefix):
            for found in page.get("Contents", ()):
                yield _entry(found["Key"].removeprefix(self._prefix), found["Size"], found)

    def children(self, prefix: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for page in self._pages(prefix, Delimiter="/"):
            found |= {each["Key"]: each["ETag"] for each in page.get("Contents", ())}
            found |= {each["Prefix"]: "" for each in page.get("CommonPrefixes", ())}
        return {key.removeprefix(self._prefix): stamp for key, stamp in found.items()}

    def _pages(self, prefix: str, **request: str) -> Iterator[Any]:
        request |= {"Bucket": self._bucket, "Prefix": self._prefix + prefix}
        with self._trying("list", prefix):
            while True:
                yield (page := self._client.list_objects_v2(**request))
                if not page.get("IsTruncated"):
                    return
                request["ContinuationToken"] = page["NextContinuationToken"]

    def delete(self, key: str) -> None:
        with suppress(MissingKeyError), self._trying("delete", key):
            self._client.delete_object(**self._at(key))

    def unfinished(self) -> Iterator[Unfinished]:
        # No prefix is sent, because MinIO takes it for a whole key.
        request = {"Bucket": self._bucket}
        with self._trying("list", "unfinished uploads"):
            while True:
                page = self._client.list_multipart_uploads(**request)
                for found in page.get("Uploads", ()):
                    if found["Key"].startswith(self._prefix):
                        key = found["Key"].removeprefix(self._prefix)
                        yield Unfinished(key=key, id=found["UploadId"], started=found["Initiated"])
                if not page.get("IsTruncated"):
                    return
                request["KeyMarker"] = page["NextKeyMarker"]
                request["UploadIdMarker"] = page["NextUploadIdMarker"]

    def abandon(self, write: Unfinished) -> None:
        with suppress(MissingKeyError), self._trying("abort the upload of", write.key):
            self._client.abort_multipart_upload(**self._at(write.key), UploadId=write.id)

    def _at(self, key: str) -> dict[str, str]:
        if not is_key(key):
            raise UsageError(f"{key!r} cannot be a key of a store")
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    def _transfer(self, verb: str, source: object, key: str, extra: dict[str, str]) -> None:
        """Upload or copy an object, in parts if it is large.

        It starts again if the server forgot the upload, as it does once it has completed it.
        """
        config = TransferConfig(multipart_threshold=_PART, multipart_chunksize=_PART)
        for attempt in Retrying(
            retry=retry_if_exception(lambda error: error_code(error) == "NoSuchUpload"),
            stop=stop_after_attempt(3),
            reraise=True,
        ):
            with attempt, TransferManager(cast(Any, self._client), config) as manager:
                getattr(manager, verb)(source, *self._at(key).values(), dict(extra)).result()

    @contextmanager
    def _trying(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except FAULTS as error:
            if error_code(error) in ("NoSuchKey", "404", "NoSuchUpload"):
                raise MissingKeyError(f"{key} is not in the store {self.location}") from None
            if error_code(error) == "PreconditionFailed":
                raise ConflictError(f"{key} was changed by another writer") from None
            raise StoreError(
                f"cannot {verb} {key} in the store {self.location}: {explain(error)}",
                passing=may_pass(error),
            ) from error


class _Download:
    """One object being read in pieces.

    After a dropped connection it reads on, in the same version of the object.
    """

    def __init__(
        self, client: PatientClient, at: dict[str, str], start: int, last: int | None = None
    ) -> None:
        self._last = "" if last is None else str(last)
        self._client, self._request, self._offset = client, at, start
        self._body: Any = None
        self.etag = ""

    def read(self) -> bytes:
        try:
            piece = self._next()
        except FAULTS as error:
            if isinstance(error, TrickleError):
                self._body = None  # closing it would wait for the thread that still reads it
            self.close()
            if error_code(error) == "InvalidRange":
                return b""
            if error_code(error) in ("304", "NotModified"):
                self.etag = self._request["IfNoneMatch"]
                return b""
            raise
        self._offset += len(piece)
        return piece

    def close(self) -> None:
        if self._body:
            self._body.close()
        self._body = None

    def _next(self) -> bytes:
        self._body = self._body or self._open()
        piece: bytes = in_time(partial(self._body.read, PIECE))
        return piece

    def _open(self) -> Any:
        if self._offset or self._last:
            self._request["Range"] = f"bytes={self._offset}-{self._last}"
        answer = self._client.once("get_object", **self._request)
        self._request["IfMatch"] = self.etag = answer["ETag"]
        return answer["Body"]


def _headers(key: str) -> dict[str, str]:
    return {"ContentType": layout.content_type(key), "CacheControl": layout.cache_control(key)}


def _condition(expect: str | None) -> dict[str, str]:
    if expect is None:
        return {}
    return {"IfNoneMatch": "*"} if expect == ABSENT else {"IfMatch": expect}


def _entry(key: str, size: int, found: dict[str, Any]) -> Entry:
    # A listing gives milliseconds and a HEAD does not.
    modified = found["LastModified"].replace(microsecond=0)
    return Entry(key=key, size=size, modified=modified, stamp=found["ETag"])
