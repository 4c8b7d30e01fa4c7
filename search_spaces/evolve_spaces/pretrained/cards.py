"""Read a published model's config and preprocessing, and find its files in the cache or Hub."""

from __future__ import annotations

import difflib
import importlib.util
import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import huggingface_hub
import timm
from huggingface_hub.errors import HTTPError  # type: ignore[attr-defined]

from evolve.errors import UsageError, missing_extra, unknown

FETCH_ERRORS = (OSError, ValueError, RuntimeError, HTTPError)
"""The errors that a failed download raises, from the Hub or from its Xet and HTTP clients."""
_BICUBIC = 3
"""Pillow's code for bicubic resampling."""


@dataclass(frozen=True)
class Card:
    """A published model's config and preprocessing, enough to build it offline without weights."""

    name: str
    library: Literal["timm", "transformers"]
    config: dict[str, Any]
    """The model's config.json, or its like for a model in timm's registry."""
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    """The mean of each channel that the model standardises by, for pixels from 0 to 1."""
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    interpolation: str = "bilinear"
    size: int = 224
    """The image resolution that the model was trained at."""


def read_card(name: str) -> Card:
    """Read the card of a timm name, a Hugging Face repository, or a folder with either."""
    registered = name.removeprefix("timm/")
    if not os.path.isdir(name) and timm.is_model(registered):
        try:
            known = timm.models.get_pretrained_cfg(registered, allow_unregistered=False)
        except RuntimeError:
            tags = timm.list_pretrained(f"{registered.partition('.')[0]}.*")
            raise unknown("timm model", registered, tags) from None
        assert known is not None
        config = {"architecture": registered.partition(".")[0], "pretrained_cfg": known.to_dict()}  # type: ignore[no-untyped-call]
        return _timm_card(name, config)
    if not os.path.isdir(name) and name.count("/") != 1 and _resembles_timm(name):
        raise unknown("model", name, _resembles_timm(name), ", or a Hugging Face OWNER/NAME")
    try:
        config = _read_json(name, "config.json")
    except FETCH_ERRORS as error:
        raise cannot_fetch(name, error) from None
    if "architecture" in config:
        return _timm_card(name, config)
    if importlib.util.find_spec("transformers") is None:
        raise missing_extra("text", f"The Hugging Face model {name}")
    return Card(name, "transformers", config)


def with_preprocessing(card: Card) -> Card:
    """Add to an image model's card what its preprocessor_config.json says."""
    if card.library == "timm":
        return card
    try:
        found = _read_json(card.name, "preprocessor_config.json")
    except FETCH_ERRORS:
        raise UsageError(
            f"{card.name} has no preprocessor_config.json that can be read, so it is not known how "
            "it wants its images. If it is a text model, use --space text."
        ) from None
    size = found.get("crop_size") or found.get("size") or card.size
    mean, std = (0.0,) * 3, (1.0,) * 3
    if found.get("do_normalize", "image_mean" in found):
        mean, std = tuple(found["image_mean"]), tuple(found["image_std"])
    return Card(
        *(card.name, card.library, card.config | {"bgr": bool(found.get("do_flip_channel_order"))}),
        *(mean, std, "bicubic" if found.get("resample") == _BICUBIC else "bilinear"),
        size=min(filter(None, size.values())) if isinstance(size, dict) else size,
    )


def cannot_fetch(name: str, error: Exception) -> UsageError:
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
    return UsageError(
        f"Cannot load the model {name!r}: {reason}. Check the name. Without a network, copy a "
        "Hugging Face cache that holds it (HF_HOME), or give the model's folder in --models."
    )


def _resembles_timm(name: str) -> list[str]:
    return difflib.get_close_matches(name.partition(".")[0], timm.list_models(), cutoff=0.85)


def obtainable(names: Sequence[str]) -> tuple[str, ...]:
    """Return the timm repositories whose weights can be downloaded, and warn of the others."""
    faults = {}
    for name in names:
        try:
            _path(name, "model.safetensors")
        except FETCH_ERRORS as error:
            faults[name] = error
    if len(faults) == len(names):
        raise cannot_fetch(names[0], faults[names[0]])
    for name in faults:
        logging.getLogger("evolve").warning("%s cannot be downloaded, and is left out.", name)
    return tuple(name for name in names if name not in faults)


def _path(name: str, file: str) -> Path:
    if os.path.isdir(name):
        return Path(name, file)
    return cached_file(name, file) or Path(huggingface_hub.hf_hub_download(name, file))


def cached_file(repository: str, file: str) -> Path | None:
    """Find a file of `OWNER/NAME[@REVISION]` in this machine's cache, without asking the Hub."""
    name, _, revision = repository.partition("@")
    with suppress(ValueError):  # it is no repository's name
        found = huggingface_hub.try_to_load_from_cache(name, file, revision=revision or None)
        if isinstance(found, str):
            return Path(found)
    return None


def _read_json(name: str, file: str) -> dict[str, Any]:
    return dict(json.loads(_path(name, file).read_bytes()))


def _timm_card(name: str, config: dict[str, Any]) -> Card:
    known = config.get("pretrained_cfg", config)
    interpolation = "bilinear" if known["interpolation"] == "bilinear" else "bicubic"
    mean, std = tuple(known["mean"]), tuple(known["std"])
    return Card(name, "timm", config, mean, std, interpolation, known["input_size"][-1])
