"""How a network is trained."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from evolve.core.section import Section


class TrainSettings(Section):
    """The `train` section. Each can also be a gene."""

    epochs: int = Field(20, ge=1)
    """For each trial. A last, smaller batch is left out."""
    batch_size: int = Field(128, ge=2)
    """Examples for each update, however many devices and passes share them."""
    accumulate: int = Field(1, ge=1)
    """Passes into which a batch is split, to save memory."""
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    """`muon` is Nesterov SGD whose updates to hidden matrices are orthogonalised and take a fifth
    of the rate. It learns most in short training, and is refused with DeepSpeed."""
    lr: float = Field(0.025, gt=0)
    """The peak learning rate."""
    head_lr_scale: float = Field(1.0, gt=0)
    """Multiplies the rate for a pretrained model's new head."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """For AdamW, β₁."""
    weight_decay: float = Field(3e-4, ge=0)
    """Of parameters with two or more axes."""
    decay_norms: bool = False
    """Whether norms and biases decay too."""
    grad_clip: float = Field(5.0, ge=0)
    """The greatest gradient norm; 0 for none."""

    schedule: Literal["cosine", "linear", "step", "plateau", "constant"] = "cosine"
    """How the rate falls after the warm-up."""
    lr_drop: float = Field(0.1, gt=0, lt=1)
    """`step` and `plateau` multiply the rate by this."""
    lr_drops: int = Field(2, ge=1)
    """They do so at most this often, and `step` at even intervals."""
    patience: int = Field(2, ge=1)
    """`plateau` drops after this many epochs without a lower validation loss."""
    warmup: float = Field(0.0, ge=0, le=1)
    """The share of steps over which the rate rises linearly."""
    child_warmup: float = Field(0.1, ge=0, le=1)
    """The same for a child that inherits."""
    child_lr_scale: float = Field(1.0, gt=0)
    """Multiplies the rate for such a child."""

    label_smoothing: float = Field(0.0, ge=0, lt=1)
    """The share of each target that is spread over all classes."""
    focal_gamma: float = Field(0.0, ge=0)
    """Above 0, focal loss."""
    distill: float = Field(0.0, ge=0, le=1)
    """The share of the loss that follows a teacher's logits, at a temperature of 2."""
    mixup: float = Field(0.0, ge=0)
    """The alpha of mixup's Beta distribution. Images only."""
    drop_path: float = Field(0.0, ge=0, lt=1)
    """Micro: the rate that is reached in the last epoch."""
    auxiliary_weight: float = Field(0.4, ge=0)
    """Of the auxiliary head's loss."""
    crop: Annotated[int, Field(ge=0)] | Literal["half"] | None = None
    """Random shifts of up to this many pixels. By default an eighth of the side, from 16 pixels
    on, and with `half` half of that."""
    flip: bool | Literal["auto"] | None = None
    """Random mirroring. By default only for CIFAR and Fashion-MNIST, since it may change an image's
    class: turn it on for photographs. With `auto`, a trial that starts from its own network's
    weights also mirrors if they score about as well on mirrored images, and sets `details.flip`."""
    cutout: int = Field(0, ge=0)
    """The side of a blanked square, in pixels."""

    fit_head: bool = False
    """Start a pretrained model's new head from a linear probe, and not at random."""
    freeze_norms: bool = False
    """Batch norms keep their statistics. This suits few examples, and needs a low rate."""
    frozen: float = Field(0.0, ge=0, le=1)
    """The share of layers frozen from the start. At 1, only the head and final norm learn."""
    freeze_alpha: float = Field(0.0, ge=0, le=1)
    """The pace of progressive freezing; 0 for none."""
    cache_frozen: bool = True
    """Compute the frozen layers' output once for each example."""

    precision: Literal["auto", "fastest", "fp32", "bf16", "fp16"] = "auto"
    """`auto` goes by the stream. `fastest` also takes bf16 on a CPU that is quicker at it, unless
    the network has depthwise convolutions. `fp16` comes with loss scaling."""
    sync_norm: bool = True
    """Whether batch norms use all ranks' examples. False gives each rank its own statistics, and
    saves communication that on GPUs makes each norm wait for the host."""
    compile: bool = False
    """`torch.compile`, with CUDA graphs on a GPU, which are untested. Each trial compiles anew."""
    capture: Literal["auto", "always", "never"] = "auto"
    """On a GPU, replay the step as one CUDA graph. `always` fails a trial that cannot be
    captured."""
    kernels: bool = True
    """On a GPU in bf16, train `stages`, `micro` and `macro` with evolve's fused Triton kernels."""
