"""No module leads back to itself by imports, even by those inside a function or for types alone."""

from graphlib import TopologicalSorter

import grimp


def test_there_is_no_circle_of_imports():
    graph = grimp.build_graph("rulewright", "rulewright_verify", "rulewright_miner", "experiments", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # This raises CycleError, with the modules of a circle.
    assert len(list(TopologicalSorter(imports).static_order())) > 100
