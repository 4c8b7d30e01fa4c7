"""The settings for training a network."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from evolve.core.section import Section


class TrainSettings(Section):
    """The `train` section: the training recipe. Each of its settings can also be a gene."""

    epochs: int = Field(20, ge=1)
    """The epochs for each trial, which most presets change. A last, smaller batch is dropped."""
    batch_size: int = Field(128, ge=2)
    """The examples in each optimiser step, in total over all devices and accumulated passes."""
    accumulate: int = Field(1, ge=1)
    """The number of gradient accumulation passes into which a batch is split, to save memory."""
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    """The optimiser. `muon` is Nesterov SGD whose updates to hidden matrices are orthogonalised and
    use a fifth of the learning rate. It suits short training, and is refused with DeepSpeed."""
    lr: float = Field(0.025, gt=0)
    """The peak learning rate. Most [presets](#presets) and some spaces change the default."""
    head_lr_scale: float = Field(1.0, gt=0)
    """The factor on the learning rate for a pretrained model's new head."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """The momentum of SGD and Muon, or β₁ for AdamW."""
    weight_decay: float = Field(3e-4, ge=0)
    """The weight decay of parameters with two or more axes, such as convolution kernels."""
    decay_norms: bool = False
    """Whether weight decay also applies to normalisation parameters and biases."""
    grad_clip: float = Field(5.0, ge=0)
    """The norm to which gradients are clipped. 0 turns clipping off."""

    schedule: Literal["cosine", "linear", "step", "plateau", "constant"] = "cosine"
    """How the learning rate decays after the warm-up."""
    lr_drop: float = Field(0.1, gt=0, lt=1)
    """The factor by which the `step` and `plateau` schedules lower the learning rate."""
    lr_drops: int = Field(2, ge=1)
    """The most times that `step` (at even intervals) or `plateau` lowers the learning rate."""
    patience: int = Field(2, ge=1)
    """`plateau` lowers the learning rate after this many epochs with no better validation loss."""
    warmup: float = Field(0.0, ge=0, le=1)
    """The share of steps over which the learning rate rises linearly to its peak."""
    child_warmup: float = Field(0.1, ge=0, le=1)
    """The share of steps for learning rate warm-up in a trial that inherits weights."""
    child_lr_scale: float = Field(1.0, gt=0)
    """The factor on the learning rate for a trial that inherits weights."""

    label_smoothing: float = Field(0.0, ge=0, lt=1)
    """The share of each target that is spread over all classes."""
    focal_gamma: float = Field(0.0, ge=0)
    """The gamma of focal loss. At 0, the loss is plain cross-entropy."""
    distill: float = Field(0.0, ge=0, le=1)
    """The weight of the distillation loss against a teacher's logits, at a temperature of 2."""
    mixup: float = Field(0.0, ge=0)
    """The alpha of mixup's Beta distribution. Images only."""
    drop_path: float = Field(0.0, ge=0, lt=1)
    """The drop-path probability of a `micro` network, which rises to this in the last epoch."""
    auxiliary_weight: float = Field(0.4, ge=0)
    """The weight of the auxiliary classifier's loss."""
    crop: Annotated[int, Field(ge=0)] | Literal["half"] | None = None
    """Shift training images at random by up to this many pixels. The default is an eighth of the
    side, or no shift for images under 16 pixels. `half` is half of the default."""
    flip: bool | Literal["auto"] | None = None
    """Whether to mirror training images at random. By default only CIFAR and Fashion-MNIST are, as
    it may change a class: turn it on for photographs. With `auto`, a trial that starts from trained
    weights mirrors if they score about as well on mirrored images, and sets `details.flip`."""
    cutout: int = Field(0, ge=0)
    """The side, in pixels, of a random square that is blanked in each training image. 0 is off."""

    fit_head: bool = False
    """Start a pretrained model's new head from a linear probe, and not at random."""
    freeze_norms: bool = False
    """Freeze the batch norms' statistics. This suits small data, and needs a low learning rate."""
    frozen: float = Field(0.0, ge=0, le=1)
    """The share of layers frozen from the start. At 1, only the head and final norm learn."""
    freeze_alpha: float = Field(0.0, ge=0, le=1)
    """How quickly layers are progressively frozen during training. 0 turns that off."""
    cache_frozen: bool = True
    """Cache the frozen layers' output for each example, instead of recomputing it every epoch."""

    precision: Literal["auto", "fastest", "fp32", "bf16", "fp16"] = "auto"
    """The training precision. `auto` chooses by device. `fastest` also uses bf16 on a CPU that is
    faster at it, unless the network has depthwise convolutions. `fp16` scales the loss."""
    sync_norm: bool = True
    """Whether batch norms use all ranks' examples. False gives each rank its own statistics, and
    saves communication that on GPUs makes each norm wait for the host."""
    compile: bool = False
    """Use `torch.compile`, once for each trial. On a GPU it uses CUDA graphs, which is untested."""
    capture: Literal["auto", "always", "never"] = "auto"
    """Whether to replay the training step as one CUDA graph on a GPU. `always` fails a trial whose
    step cannot be captured."""
    kernels: bool = True
    """On a GPU in bf16, train `stages`, `micro` and `macro` with evolve's fused Triton kernels."""
