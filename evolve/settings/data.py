"""How a data set is read and split."""

from __future__ import annotations

from pydantic import Field

from evolve.settings.section import Section


class DataSettings(Section):
    """The `data` section."""

    valid_share: float = Field(0.2, gt=0, lt=1)
    limit: int | None = Field(None, ge=4)
    image_size: int | None = Field(None, ge=1, le=4096)
    mirror: str | None = None
