"""Reads and writes files in Google Cloud Storage. No other module uses the GCS client."""

from __future__ import annotations

import http.client
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from evolve.blobs.base import UnreachableError
from evolve.core.job import BlobError
from evolve.errors import UsageError, missing_extra

_T = TypeVar("_T")
_CHECK_SECONDS = 10.0
"""How long a bucket is given to answer while a user waits and no work is at stake."""
_SILENCE_SECONDS = 15.0
_SLOWEST_BYTES_PER_SECOND = 250_000
_CHUNK_BYTES = 16 * 2**20
_LONGEST_PAUSE_SECONDS = 8.0
_LOG_IN = (
    "Run `gcloud auth application-default login`, or point GOOGLE_APPLICATION_CREDENTIALS at a "
    "service account's key file"
)
_REMEDIES = {
    r"scope\(s\) are not authorized|insufficient authentication scopes|insufficient permission": (
        "this machine's access scopes forbid it, whatever roles its account has. A VM's default "
        "scope only reads buckets: stop the VM, and run gcloud compute instances "
        "set-service-account VM --scopes=cloud-platform"
    ),
    r"requester pays": (
        "the bucket bills whoever asks. On every machine, set GOOGLE_CLOUD_QUOTA_PROJECT to the "
        "project that is to pay"
    ),
    r"serviceusage\.services\.use": (
        "the account may not bill its quota project. Give it the role "
        "roles/serviceusage.serviceUsageConsumer there, or change GOOGLE_CLOUD_QUOTA_PROJECT"
    ),
    r"billing account .* (disabled|closed)": "its project's billing account is closed. Reopen it",
}
"""Advice for access errors that no bucket role fixes, by a pattern in the server's message."""


class MissingError(BlobError):
    """Raised when a file in a bucket, or the bucket itself, does not exist."""


class DeniedError(BlobError):
    """Raised when Google credentials are missing or lack access. The message gives the fix."""


class _Connection:
    """A lazy connection to a bucket. It pickles without its client, so no credentials are sent."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return _Connection, (self.name,)

    @cached_property
    def bucket(self) -> Any:
        from google.cloud.storage import Client

        return Client(project=None).bucket(self.name)


@dataclass(frozen=True)
class Prefix:
    """A folder-like path in a GCS bucket. Its methods retry, and then raise BlobError."""

    _connection: _Connection = field(repr=False)
    parts: tuple[str, ...]
    retry_for: float = 120.0
    """The seconds after a request's first failure during which it is tried again."""

    @classmethod
    def parse(cls, url: str) -> Prefix:
        """Parse `gs://BUCKET/PREFIX`. Raises UsageError if the URL is not of that form."""
        found = re.fullmatch(r"gs://([a-z0-9][a-z0-9._-]{1,220}[a-z0-9])(/[^\r\n]{0,800})?", url)
        parts = tuple(filter(None, (found[2] or "").split("/"))) if found else ()
        if not found or {".", ".."} & set(parts):
            raise UsageError(
                f"{url!r:.200} is neither a folder nor a place in a Google Cloud Storage bucket. "
                "Write gs://BUCKET/PREFIX, with the bucket's name in lower case."
            )
        return cls(_Connection(found[1]), parts)

    @property
    def bucket(self) -> str:
        return self._connection.name

    def __str__(self) -> str:
        return "/".join([f"gs://{self.bucket}", *self.parts])

    def __truediv__(self, name: str) -> Prefix:
        return replace(self, parts=(*self.parts, name))

    def within(self, seconds: float) -> Prefix:
        """Return a copy of this prefix whose requests are retried for at most `seconds`."""
        return replace(self, retry_for=min(seconds, self.retry_for))

    def write(self, name: str, content: bytes) -> None:
        """Store a file, whole or not at all."""
        # The timeout covers sending a whole request, and not only a silence in it. So a large file
        # goes in chunks, or a stall would be noticed only after the time allowed for all of it.
        timeout = _SILENCE_SECONDS + min(len(content), _CHUNK_BYTES) / _SLOWEST_BYTES_PER_SECOND
        self._retried(
            f"{self / name} cannot be written",
            lambda: self._file(name, _CHUNK_BYTES).upload_from_string(
                content, "application/octet-stream", checksum="crc32c", timeout=timeout, retry=None
            ),
        )

    def read(self, name: str) -> bytes:
        """Download a file, retrying if it is corrupted in transit."""
        content: bytes = self._retried(
            f"{self / name} cannot be read",
            lambda: self._file(name).download_as_bytes(
                checksum="crc32c", timeout=_SILENCE_SECONDS, retry=None
            ),
        )
        return content

    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""
        with suppress(MissingError):
            self._retried(
                f"{self / name} cannot be deleted",
                lambda: self._file(name).delete(timeout=_SILENCE_SECONDS, retry=None),
            )

    def names(self) -> list[str]:
        """List the names directly under the prefix, sorted. The names of folders end in `/`."""
        start = "".join(f"{part}/" for part in self.parts)

        def listed() -> list[str]:
            pages = self._connection.bucket.list_blobs(
                prefix=start,
                delimiter="/",
                fields="items(name),prefixes,nextPageToken",
                timeout=_SILENCE_SECONDS,
                retry=None,
            )
            files = [file.name for file in pages]  # which also fills `prefixes`
            return sorted(path[len(start) :] for path in (*files, *pages.prefixes) if path != start)

        return self._retried(f"{self} cannot be listed", listed)

    def soft_delete_seconds(self) -> int:
        """Return how many seconds the bucket keeps, and bills for, deleted files."""

        def asked() -> int:
            bucket = self._connection.bucket.client.get_bucket(
                self.bucket, timeout=_SILENCE_SECONDS, retry=None
            )
            return int(bucket.soft_delete_policy.retention_duration_seconds or 0)

        return self._retried(f"The settings of gs://{self.bucket} cannot be read", asked)

    @contextmanager
    def explained(self) -> Iterator[Prefix]:
        """Yield this prefix with short retries, and turn its failures into UsageErrors."""
        try:
            yield self.within(_CHECK_SECONDS)
        except MissingError:
            raise UsageError(
                f"The bucket gs://{self.bucket} does not exist. Check its name, or create it with: "
                f"gcloud storage buckets create gs://{self.bucket} --soft-delete-duration=0"
            ) from None
        except BlobError as error:
            fix = "" if isinstance(error, DeniedError) else " Check this machine's network."
            raise UsageError(f"{error}.{fix}") from None

    def _file(self, name: str, chunk_bytes: int | None = None) -> Any:
        return self._connection.bucket.blob("/".join([*self.parts, name]), chunk_bytes)

    def _retried(self, failure: str, request: Callable[[], _T]) -> _T:
        import tenacity

        # The client's own retries give up on a bad checksum, and count a long transfer's time
        # against their deadline. So does tenacity, which therefore starts after the first failure.
        def attempt() -> _T:
            try:
                return request()
            except ImportError:
                raise missing_extra("gcs", "A bucket") from None
            except Exception as error:
                cause = self._transient_cause(failure, error)
            raise UnreachableError(f"{failure}: {cause}, after retrying for {self.retry_for:g} s")

        if self.retry_for:
            with suppress(UnreachableError):
                return attempt()
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(UnreachableError),
            stop=tenacity.stop_before_delay(self.retry_for),
            wait=tenacity.wait_random_exponential(0.1, _LONGEST_PAUSE_SECONDS, min=0.1),
            reraise=True,
        )(attempt)

    def _transient_cause(self, failure: str, error: Exception) -> str:
        """Describe an error that a retry may fix, and raise any other.

        The client's messages are left out, since an upload's URL is a credential.
        """
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.cloud.storage.exceptions import DataCorruption
        from urllib3.exceptions import HTTPError

        if isinstance(error, GoogleAPICallError):
            status = int(error.code or 500)
            if status == 404:
                raise MissingError(f"{failure}: it does not exist") from None
            for said, remedy in _REMEDIES.items() if status in (400, 403) else ():
                if re.search(said, str(error), re.IGNORECASE):
                    raise DeniedError(f"{failure}: {remedy}") from None
            if status in (401, 403):
                raise DeniedError(
                    f"{failure}: access is denied (HTTP {status}). {_LOG_IN}, and give that "
                    f"account the role roles/storage.objectUser on gs://{self.bucket}"
                ) from None
            if status == 400 and "crc32c" in str(error).lower():
                return "it was damaged on its way"
            if status >= 500 or status in (408, 410, 429):
                return f"the server answers HTTP {status}"
            raise BlobError(f"{failure}: the server refuses it (HTTP {status})") from None
        if isinstance(error, DataCorruption):
            return "it was damaged on its way"
        if isinstance(error, OSError | HTTPError | http.client.HTTPException | TransportError):
            return f"the connection fails ({type(error).__name__})"
        if isinstance(error, GoogleAuthError):
            # A VM's token that times out comes as a RefreshError that is not marked as retryable.
            if error.retryable or isinstance(error.__cause__, TransportError):
                return "Google's sign-in service fails"
            raise DeniedError(
                f"{failure}: Google credentials are missing, invalid or expired. {_LOG_IN}"
            ) from None
        raise error
