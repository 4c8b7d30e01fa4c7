"""A graph on the CPU: one step's operators, replayed with the tensors and scalars they had."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__"}


class NoReads(TorchFunctionMode):
    """On the CPU, some ways of reading a tensor reach no operator."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", "") in READS:
            raise RuntimeError(f"the host read a tensor by {func.__name__}")
        return func(*args, **kwargs or {})


class Tape(TorchDispatchMode):
    """As in a CUDA graph, no Python runs in a replay, and each result goes where it first went."""

    def __init__(self, function):
        super().__init__()
        self.calls = []
        with NoReads(), self:
            function()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if torch.Tag.data_dependent_output in func.tags:
            raise RuntimeError(f"the host read a tensor by {func}")
        result = func(*args, **kwargs or {})
        if func.namespace == "aten" and not func.is_view:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self, seed):
        torch.default_generator.manual_seed(seed)
        for func, args, kwargs, result in self.calls:
            again = func(*args, **kwargs)
            for first, now in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(first, torch.Tensor) and now is not first:
                    first.data.copy_(now)
