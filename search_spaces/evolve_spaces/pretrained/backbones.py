"""Building a card's model with a new head, through timm or transformers."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import timm
from safetensors import SafetensorError
from torch import nn

from evolve.errors import UsageError
from evolve_spaces.pretrained.cards import Card, cannot_fetch

_LOAD_ERRORS = (OSError, RuntimeError, ValueError, SafetensorError)


def timm_options(card: Card, resolution: int) -> dict[str, Any]:
    """The keywords of `timm.create_model`, but for the classes."""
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
    source = card.name.removeprefix("timm/")
    if os.path.isdir(card.name):
        source = f"local-dir:{card.name}"
    elif not timm.is_model(source):
        source = f"hf-hub:{card.name}"
    try:
        model = timm.create_model(source, pretrained=True, **options)
    except _LOAD_ERRORS as error:
        raise cannot_fetch(card.name, error) from None
    model.reset_classifier(classes)  # type: ignore[operator]
    return model


def transformers_model(
    card: Card, kind: str, classes: int, published: bool, traced: bool, **changes: Any
) -> Any:
    """An `AutoModelFor{kind}Classification`. No repository's own code is ever run."""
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


def head_of(model: Any) -> nn.Module:
    """What a transformers classifier has beside its base model."""
    if model.base_model is model:  # as for CLIP, whose classifier holds only one of its two towers
        head: nn.Module = model.classifier
        return head
    return nn.ModuleList(child for child in model.children() if child is not model.base_model)
