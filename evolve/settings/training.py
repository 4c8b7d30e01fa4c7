"""How a network is trained."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from evolve.settings.section import Section


class TrainSettings(Section):
    """The `train` section. Each can also be a gene."""

    epochs: int = Field(20, ge=1)
    batch_size: int = Field(128, ge=2)
    lr: float = Field(0.025, gt=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(3e-4, ge=0)
    grad_clip: float = Field(5.0, ge=0)
    warmup: float = Field(0.0, ge=0, le=1)
    child_warmup: float = Field(0.1, ge=0, le=1)
    child_lr_scale: float = Field(1.0, gt=0)
    drop_path: float = Field(0.0, ge=0, lt=1)
    auxiliary_weight: float = Field(0.4, ge=0)
    crop: int | None = Field(None, ge=0)
    flip: bool | None = None
    cutout: int = Field(0, ge=0)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
