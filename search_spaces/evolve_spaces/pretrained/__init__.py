"""Spaces of published models, from timm and Hugging Face, to be fine-tuned with a new head."""
