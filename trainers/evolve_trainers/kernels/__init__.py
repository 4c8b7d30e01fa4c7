"""Triton kernels for the built-in networks, which a GPU applies to their plain modules.

Every shape is a run-time argument, so a new architecture compiles nothing. The kernels of `norm`,
`depthwise` and `dense`, and their block sizes, were tuned on an H100: change them only with a GPU
to measure on. Triton is imported only by the modules that hold kernels, and by `checking`.
"""

from evolve_trainers.kernels.fusing import Kernels

__all__ = ["Kernels"]
