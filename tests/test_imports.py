"""Rules about imports that hold for every file, beside the layers that import-linter checks."""

from graphlib import TopologicalSorter

import grimp
import pytest


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("evolve", "evolve_spaces", "evolve_trainers", cache_dir=None)


def test_no_files_import_each_other_in_a_circle(imports):
    edges = {name: imports.find_modules_directly_imported_by(name) for name in imports.modules}
    order = TopologicalSorter(edges).static_order()  # its CycleError names the files
    assert set(order) == imports.modules


@pytest.mark.parametrize("package", ["evolve_spaces", "evolve_trainers"])
def test_spaces_and_trainers_do_not_import_reporting(imports, package):
    assert imports.find_shortest_chains(package, "evolve.reporting") == set()
