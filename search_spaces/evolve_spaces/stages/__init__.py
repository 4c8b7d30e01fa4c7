"""Convolutional networks in stages, from VGG-like ones to ResNets and MobileNets."""

from evolve_spaces.stages.space import StagesSpace

__all__ = ["StagesSpace"]
