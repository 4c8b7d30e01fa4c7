"""The base of every group of settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """The base of a group of settings. It is immutable, and refuses unknown keys, NaN and inf."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def with_genes(self, prefix: str, genome: Mapping[str, Any]) -> Self:
        """Return these settings, overridden by the genome's genes named `prefix.setting`."""
        update = {
            name: genome[gene]
            for name in type(self).model_fields
            if (gene := f"{prefix}.{name}") in genome
        }
        return self.model_copy(update=update) if update else self
