"""NSGA-Net's micro space (Lu et al., 2019): networks stacked from two searched cells."""

from evolve_spaces.micro.space import MicroSpace

__all__ = ["MicroSpace"]
