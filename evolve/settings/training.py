"""How a network is trained."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from evolve.core.section import Section


class TrainSettings(Section):
    """The `train` section. Each can also be a gene."""

    epochs: int = Field(20, ge=1)
    batch_size: int = Field(128, ge=2)
    """Examples for each update, however many devices and passes share them."""
    accumulate: int = Field(1, ge=1)
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    lr: float = Field(0.025, gt=0)
    head_lr_scale: float = Field(1.0, gt=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(3e-4, ge=0)
    decay_norms: bool = False
    grad_clip: float = Field(5.0, ge=0)

    schedule: Literal["cosine", "linear", "step", "plateau", "constant"] = "cosine"
    lr_drop: float = Field(0.1, gt=0, lt=1)
    lr_drops: int = Field(2, ge=1)
    patience: int = Field(2, ge=1)
    warmup: float = Field(0.0, ge=0, le=1)
    child_warmup: float = Field(0.1, ge=0, le=1)
    child_lr_scale: float = Field(1.0, gt=0)

    label_smoothing: float = Field(0.0, ge=0, lt=1)
    focal_gamma: float = Field(0.0, ge=0)
    mixup: float = Field(0.0, ge=0)
    drop_path: float = Field(0.0, ge=0, lt=1)
    auxiliary_weight: float = Field(0.4, ge=0)
    crop: Annotated[int, Field(ge=0)] | Literal["half"] | None = None
    flip: bool | Literal["auto"] | None = None
    cutout: int = Field(0, ge=0)

    frozen: float = Field(0.0, ge=0, le=1)
    freeze_alpha: float = Field(0.0, ge=0, le=1)
    cache_frozen: bool = True

    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    sync_norm: bool = True
    compile: bool = False
    capture: Literal["auto", "always", "never"] = "auto"
