import pytest

from evolve.executors.inline import InlineExecutor
from evolve.executors.local import LocalExecutor
from executor_contract import Contract, ProcessContract


class TestInline(Contract):
    kind = InlineExecutor


@pytest.mark.slow
class TestLocal(ProcessContract):
    kind = LocalExecutor
