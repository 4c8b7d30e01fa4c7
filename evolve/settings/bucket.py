"""How blobs and the record are kept in a bucket."""

from __future__ import annotations

from evolve.settings.section import Section


class BucketSettings(Section):
    """The `bucket` section."""
