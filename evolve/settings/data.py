"""How a data set is read and split."""

from __future__ import annotations

from pydantic import Field

from evolve.core.section import Section


class DataSettings(Section):
    """The `data` section."""

    valid_share: float = Field(0.2, gt=0, lt=1)
    folds: int = Field(1, ge=1, le=100)
    limit: int | None = Field(None, ge=4)
    image_size: int | None = Field(None, ge=1, le=4096)
    max_size: int = Field(64, ge=1, le=4096)
    image_column: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    class_level: int | None = Field(None, ge=1)
    skip_unreadable: bool = False
    drop_duplicates: bool = False
    cache_gb: float = Field(8.0, ge=0)
    mirror: str | None = None
