"""Build a published timm or transformers model with a new classification head."""

from __future__ import annotations

import inspect
import os
from functools import partial
from typing import Any

import timm
from safetensors import SafetensorError
from torch import Tensor, nn

from evolve.errors import UsageError
from evolve_spaces.pretrained.cards import FETCH_ERRORS, Card, cached_file, cannot_fetch

_LOAD_ERRORS = (*FETCH_ERRORS, SafetensorError)


def timm_options(card: Card, resolution: int) -> dict[str, Any]:
    """Return the keywords for `timm.create_model`, except the number of classes."""
    config = card.config
    # A card may come from an exported model, so it must not be able to name a file to load.
    options = {
        name: value
        for name, value in config.get("model_args", {}).items()
        if not name.startswith(("pretrained", "checkpoint"))
    }
    if config.get("pretrained_cfg", config).get("fixed_input_size"):
        options["img_size"] = resolution
    return options


def timm_model(card: Card, classes: int, resolution: int, published: bool) -> nn.Module:
    config, options = card.config, timm_options(card, resolution)
    if not timm.is_model(config["architecture"]):
        raise UsageError(f"This timm does not know {config['architecture']}. Upgrade timm.")
    if not published:
        options["num_classes"] = classes
        return timm.create_model(config["architecture"], **options)
    source, overlay = _timm_source(card)
    try:
        model = timm.create_model(source, True, pretrained_cfg_overlay=overlay, **options)
    except _LOAD_ERRORS as error:
        raise cannot_fetch(card.name, error) from None
    model.reset_classifier(classes)  # type: ignore[operator]
    return model


def _timm_source(card: Card) -> tuple[str, dict[str, Any] | None]:
    """Return the name and `pretrained_cfg_overlay` with which timm loads the published weights.

    They point to this machine's cache if it has them, since timm would ask the Hub every time.
    """
    if os.path.isdir(card.name):
        return f"local-dir:{card.name}", None
    known = card.config.get("pretrained_cfg", card.config)
    registered = timm.is_model(name := card.name.removeprefix("timm/"))
    repository = (known.get("hf_hub_id") or "") if registered else card.name
    file = known.get("hf_hub_filename") or "pytorch_model.bin"
    safe = file.replace("pytorch_model.bin", "model.safetensors")
    weights = cached_file(repository, safe) or cached_file(repository, file)
    if weights is None or known.get("custom_load") == "hf":
        return name if registered else f"hf-hub:{card.name}", None
    if registered:
        return name, {"file": str(weights), "custom_load": False}
    return f"local-dir:{weights.parent}", None


def transformers_model(
    card: Card, kind: str, classes: int, published: bool, traced: bool, **changes: Any
) -> Any:
    """Build an `AutoModelFor{kind}Classification`. No repository's own code is ever run."""
    import transformers

    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    auto = getattr(transformers, f"AutoModelFor{kind}Classification")
    # Attention that is named in a config can be a kernel to download, and SDPA inspects its mask.
    known = {
        name: value
        for name, value in card.config.items()
        if not name.endswith(("implementation", "label", "label2id", "labels", "dtype", "auto_map"))
    }
    try:
        config = transformers.AutoConfig.for_model(**known | changes, num_labels=classes)
        options = {"attn_implementation": "eager"} if traced else {}
        model = auto.from_config(config, trust_remote_code=False, **options)
    except (TypeError, ValueError):
        raise UsageError(
            f"transformers has no {kind.lower()} classifier for {card.name}, whose model_type is "
            f"{known.get('model_type')!r}. Choose another model, or upgrade transformers."
        ) from None
    if published:
        weights = _published(auto, card.name).base_model.state_dict()
        if model.base_model is model:
            weights |= head_of(model).state_dict(prefix="classifier.")
        model.base_model.load_state_dict(weights)
    return model


def _published(auto: Any, name: str) -> Any:
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    load = partial(auto.from_pretrained, name, trust_remote_code=False, output_loading_info=True)
    try:
        try:  # what this machine has needs no network
            model, loaded = load(local_files_only=True)
        except OSError:
            transformers.logging.enable_progress_bar()  # type: ignore[no-untyped-call]
            model, loaded = load()
    except _LOAD_ERRORS as error:
        raise cannot_fetch(name, error) from None
    finally:
        transformers.logging.set_verbosity(verbosity)
    # A head or a pooler may be missing. transformers would draw any other tensor at random, too.
    if 2 * len(loaded["missing_keys"]) > len(model.state_dict()):
        raise UsageError(
            f"The weights of {name} lack most tensors of a {type(model).__name__}, such as "
            f"{min(loaded['missing_keys'])}. Choose another model."
        )
    return model


class Unwrapped(nn.Module):
    """Wraps a transformers image classifier so that it takes any resolution and gives logits."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        flexible = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if flexible else {}

    def get_classifier(self) -> nn.Module:
        return head_of(self.model)

    def forward(self, images: Tensor) -> Any:
        return self.model(pixel_values=images, **self.options).logits


def head_of(model: Any) -> nn.Module:
    """Return the layers that a transformers classifier adds to its base model."""
    if model.base_model is model:  # as for CLIP, whose classifier holds only one of its two towers
        head: nn.Module = model.classifier
        return head
    return nn.ModuleList(child for child in model.children() if child is not model.base_model)
