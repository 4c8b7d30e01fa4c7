"""Executors run jobs on workers. They know nothing of search."""

from evolve.executors.base import Executor, Hardware, Setup

__all__ = ["Executor", "Hardware", "Setup"]
