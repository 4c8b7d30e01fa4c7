"""Pipeline parallelism that shortens as layers freeze (PipeTransformer; He et al., 2021)."""
