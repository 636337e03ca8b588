import os

import pytest
from helpers.onnx_text import read
from helpers.random_graphs import RandomGraph
from helpers.rewritten import op_types, simplified

import mspy
from mspy.passes.tidy import tidy

SEEDS = range(int(os.environ.get("MSPY_RANDOM_GRAPHS", "150")))


@pytest.mark.parametrize("seed", SEEDS)
def test_rewriting_keeps_the_results(seed):
    graph = RandomGraph(seed)
    model, feeds = graph.model, list(graph.feeds())
    result = simplified(model, feeds)
    assert len(op_types(result)) <= len(op_types(model))
    assert len(mspy.simplify(read(result))) <= len(op_types(result))
    if seed % 3 == 0:
        simplified(model, feeds, tidy)
    elif seed % 3 == 1:
        simplified(model, feeds[:1], input_shape={name: x.shape for name, x in feeds[0].items()})
