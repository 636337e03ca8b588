"""The rewrites that leave a model's arithmetic as its author spelled it."""

from mspy.ir import Graph, Node
from mspy.passes.folding import FOLD_LIMIT, ConstantFolder
from mspy.passes.inference import InputShapes
from mspy.passes.rewriting import Replacement, Rules, Site, rewrite, rule, working_copy
from mspy.passes.rules import channels, control, disputes, moves, no_ops, sequences
from mspy.passes.state import freeze_parameters


@rule(*channels.absorb_batch_norm_into_convolution.patterns, exact=False)
def _absorb_batch_norm_as_atc_does(at: Site, layer: Node) -> Replacement:
    """Whatever that does to the weights in float16, since an emulated run must show it."""
    return channels.absorb_batch_norm(at, layer, spare_float16=False)


RULES = Rules(disputes, no_ops, control, sequences, moves, _absorb_batch_norm_as_atc_does)


def tidy(
    graph: Graph, input_shape: InputShapes | None = None, *, fold_limit: int = FOLD_LIMIT
) -> Graph:
    """A typed copy with constants folded, calls and decided branches inlined, and no idle nodes.

    BatchNorm goes into the convolution before it. Otherwise nothing is reassociated, no scale
    moves and no pattern is fused, so an overflow stays where it was. A node is folded unless its
    result is over `fold_limit` bytes larger than the constants that it replaces.
    """
    return tidy_in_place(working_copy(graph, input_shape), fold_limit)


def tidy_in_place(graph: Graph, fold_limit: int = FOLD_LIMIT) -> Graph:
    """For a typed graph that nobody else holds."""
    freeze_parameters(graph)
    return rewrite(graph, RULES, ConstantFolder(graph, fold_limit))
