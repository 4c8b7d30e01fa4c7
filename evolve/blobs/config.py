"""The settings for keeping blobs and the record in a bucket."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, Field

from evolve.core.section import Section
from evolve.core.units import Duration


def _with_unit(value: Any) -> Any:
    """Read `10G` as `10GB`."""
    return re.sub(r"(?i)(?<=[kmgt])\s*$", "B", value) if isinstance(value, str) else value


class BucketSettings(Section):
    """The `bucket` section, which applies when `blobs` is a `gs://` address."""

    cache_size: Annotated[ByteSize, BeforeValidator(_with_unit), Field(ge=0)] = ByteSize(10**10)
    """The most bytes, as in `10GB`, that a machine's cache of blobs holds. 0 turns it off."""
    retry_for: Duration = 120.0
    """How long a request is retried after its first failure, with pauses that double up to 8 s."""
    mirror_every: Annotated[Duration, Field(le=20)] = 10.0
    """The pause between two uploads of the record, each with a heartbeat. At most 20 s."""
