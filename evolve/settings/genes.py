"""The `genes` section, which is a short form of a sweep file's parameters."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, Self

from pydantic import Field, model_validator

from evolve.core.genes import Gene, Numeric, When
from evolve.core.section import Section
from evolve.errors import UsageError
from evolve.files.yaml import Document
from evolve.sweeps.distributions import read_gene
from evolve.sweeps.place import Place


class GeneSettings(Section):
    """One entry of the `genes` section: `values`, or `min` and `max`."""

    values: tuple[Any, ...] | None = Field(None, min_length=1)
    min: int | float | None = None
    max: int | float | None = None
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
        """Create the gene that searches setting `name`, validating its values against `section`."""
        field = name.partition(".")[2]

        def checked(value: Any) -> Any:
            return getattr(section.model_validate({**section.model_dump(), field: value}), field)

        spec = {"values": list(dict.fromkeys(map(checked, self.values or ())))}
        if self.values is None:
            spec = {"min": checked(self.min), "max": checked(self.max)}
        return self._read(name, spec)

    def declare_own(self, name: str) -> Gene:
        """Create a gene for a user's `build` function. Two integer bounds make it an integer."""
        if self.values is None:
            return self._read(name, {"min": self.min, "max": self.max})
        try:  # Round-trip through JSON, so that values equal those read back from the record.
            return self._read(name, {"values": json.loads(json.dumps(self.values))})
        except TypeError as error:
            raise UsageError(
                f"The gene {name} cannot be recorded: {error}. List numbers, texts or lists, "
                "and look up anything else by its name in build."
            ) from None

    def _read(self, name: str, spec: dict[str, Any]) -> Gene:
        gene = read_gene(name, spec, Place(Document("The gene"), (name,)), grid=False)
        for other, wanted in (self.when or {}).items():
            gene = replace(gene, when=When(other, wanted if isinstance(wanted, list) else [wanted]))
        return replace(gene, log=self.log) if isinstance(gene, Numeric) else gene
