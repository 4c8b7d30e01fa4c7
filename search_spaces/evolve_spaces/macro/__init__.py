"""NSGA-Net's macro space (Lu et al., 2019): three phases, each a searched graph of convolutions."""

from evolve_spaces.macro.space import MacroSpace

__all__ = ["MacroSpace"]
