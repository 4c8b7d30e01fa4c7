"""The settings for fine-tuning pretrained models."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from evolve.core.section import Section
from evolve.core.units import as_list


class PretrainedSettings(Section):
    """The `pretrained` section, which the pretrained and text spaces read."""

    resolutions: Annotated[
        tuple[Annotated[int, Field(ge=8, le=4096)], ...], BeforeValidator(as_list)
    ] = Field((96, 128, 160, 224), min_length=1)
    """The input resolutions to search, in pixels. Each model uses only those that it supports."""
    min_depth: float = Field(1.0, gt=0, le=1)
    """The least share of its blocks that a timm or text model keeps. Below 1, `depth` is a gene
    that cuts off later blocks. The `fine-tuning` and screening presets lower it."""
    weights: Literal["published", "random"] = "published"
    """Whether models start from their `published` weights, or `random` ones with no download."""
    inherit: bool = False
    """Start a child from a trial of the same model. Otherwise every trial starts from the published
    weights, so that models compare fairly. `screening` turns it on."""
    max_length: int = Field(128, ge=4)
    """Longer texts are cut to this many tokens. `flops` are for one text of this length."""
    lengths: Annotated[tuple[Annotated[int, Field(ge=4)], ...], BeforeValidator(as_list)] = ()
    """Shorter lengths to search beside `max_length`, as the gene `length`. Those above it are left
    out. The screening presets for text set seven, from 16 to 256."""
    timed_text: Literal["longest", "first"] = "longest"
    """The text on which latency is measured: the `longest` that the model reads, or the data's
    `first`, as in runs from release 0.1."""
