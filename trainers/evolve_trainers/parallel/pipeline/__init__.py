"""Consecutive layers on consecutive ranks, after PipeTransformer (He et al., 2021)."""
