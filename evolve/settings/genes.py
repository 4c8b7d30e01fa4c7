"""Settings declared as genes in a config."""

from __future__ import annotations

from typing import Any, Self

from pydantic import Field, model_validator

from evolve.core.genes import Categorical, Gene, Numeric, Ordered, When
from evolve.settings.section import Section


class GeneSettings(Section):
    """One entry of the `genes` section: `values`, or `min` and `max`."""

    values: tuple[Any, ...] | None = Field(None, min_length=1)
    min: float | None = None
    max: float | None = None
    log: bool = False
    when: dict[str, Any] | None = Field(None, min_length=1, max_length=1)

    @model_validator(mode="before")
    @classmethod
    def _list_means_values(cls, given: Any) -> Any:
        return {"values": given} if isinstance(given, list | tuple) else given

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        bounds = [bound for bound in (self.min, self.max) if bound is not None]
        if len(bounds) != (0 if self.values else 2):
            raise ValueError("give either values, or both min and max")
        return self

    def declare(self, name: str, section: Section) -> Gene:
        """The gene for the setting `name` of `section`, whose rules its values must meet."""
        field = name.partition(".")[2]

        def checked(value: Any) -> Any:
            return getattr(section.model_validate({**section.model_dump(), field: value}), field)

        when = None
        for other, wanted in (self.when or {}).items():
            when = When(other, wanted if isinstance(wanted, list) else [wanted])
        if self.values is None:
            low, high = checked(self.min), checked(self.max)
            return Numeric(name, low, high, self.log, isinstance(low, int), when=when)
        values = list(dict.fromkeys(map(checked, self.values)))
        if all(type(value) in (int, float) for value in values):
            return Ordered(name, sorted(values), when=when)
        return Categorical(name, values, when=when)
