"""Name the pretrained model that an exported one was made from, and its licence."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from evolve_trainers.export.card import ModelCard

_IMAGENET = (
    "Most pretrained image models have learnt from ImageNet, whose terms of access allow only "
    "non-commercial research and education. They may apply to this model too."
)


def credit(card: ModelCard) -> list[str]:
    """Write the README's paragraphs on the pretrained model. There are none without one."""
    published = card.blueprint
    if not isinstance(published, dict) or not {"name", "library", "config"} <= published.keys():
        return []
    if card.pretrained.weights != "published":
        return []
    name = Path(source).name if os.path.isdir(source := published["name"]) else source
    terms = "evolve could not find its licence, so look that up before you share this model."
    if licence := _licence(source, published["config"]):
        terms = f"Its publisher gives its licence as `{licence}`."
    origin = f"This model was made from the pretrained model `{name}`. {terms}"
    return [origin, _IMAGENET] if card.inputs == "images" else [origin]


def _licence(name: str, config: dict[str, Any]) -> str | None:
    """Read the licence from timm's config, or from the model card in a folder or on the Hub."""
    if known := config.get("pretrained_cfg", {}).get("license"):
        return str(known)
    import huggingface_hub

    try:
        page: Any = Path(name, "README.md")
        if not os.path.isdir(name):
            cached = huggingface_hub.try_to_load_from_cache(name, "README.md")
            is_cached = isinstance(cached, str)
            page = cached if is_cached else huggingface_hub.hf_hub_download(name, "README.md")
        stated = huggingface_hub.metadata_load(page) or {}
    except Exception:  # no fault of the network or of a stranger's YAML should stop an export
        return None
    licence = stated.get("license_name") or stated.get("license")
    return ", ".join(map(str, licence)) if isinstance(licence, list) else licence
