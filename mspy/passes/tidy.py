"""The rewrites that leave a model's arithmetic as its author spelled it."""

from mspy.ir import Graph
from mspy.passes.folding import FOLD_LIMIT, Folder
from mspy.passes.inference import InputShapes
from mspy.passes.rewriting import Rules, rewrite, working_copy
from mspy.passes.rules import channels, control, layout, no_ops, sequences

RULES = Rules(no_ops, control, sequences, layout, channels)


def tidy(
    graph: Graph, input_shape: InputShapes | None = None, *, fold_limit: int = FOLD_LIMIT
) -> Graph:
    """A typed copy with constants folded, calls and decided branches inlined, and no idle nodes.

    BatchNorm goes into the convolution before it. Otherwise nothing is reassociated, no scale
    moves and no pattern is fused, so an overflow stays where it was. A node is folded unless its
    result is over `fold_limit` bytes larger than the constants that it replaces.
    """
    graph = working_copy(graph, input_shape)
    return rewrite(graph, RULES, Folder(graph, fold_limit))
