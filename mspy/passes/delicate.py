"""Finding where a model cannot bear a change in the last bit of a value.

A vocoder sums a pitch up into a phase of many thousand radians, and takes its sine. One bit of the
pitch then moves the whole waveform. In quantising, one bit can move a value by a whole step,
and so it can in rounding a size or an index that was computed in floats.
"""

from collections.abc import Callable, Iterable

from mspy.ir import Graph, Node
from mspy.ir.dtypes import INTEGERS
from mspy.passes.folding import nested_graphs
from mspy.passes.rewriting import Rule
from mspy.passes.rules.facts import is_float, operands
from mspy.primitives.elementwise import Elementwise
from mspy.primitives.math.arithmetic import Mod
from mspy.primitives.math.cast import Cast
from mspy.primitives.math.logic import Equal
from mspy.primitives.math.reduce import CumSum
from mspy.primitives.math.unary import Ceil, Cos, Floor, Round, Sin
from mspy.primitives.movement import Movement
from mspy.primitives.nn.ascend_int8 import AscendQuant
from mspy.primitives.nn.quantization import DynamicQuantizeLinear, QuantizeLinear
from mspy.primitives.nn.resize import Resize, Upsample
from mspy.primitives.tensor.shape import Reshaping, Shape, Size

_QUANTISERS = {AscendQuant, QuantizeLinear, DynamicQuantizeLinear}
_STEPS = {Floor, Ceil, Round, Mod, Equal, Cast}
_ENDS = {CumSum, *_QUANTISERS, *_STEPS}
_CARRIERS = Elementwise, Movement, Reshaping, Resize, Upsample


def delicate_values(graph: Graph) -> set[str]:
    """The names of the values, in subgraphs too, that only exact rules may touch.

    They are all that feeds a quantiser or the sine of a running sum, and the elementwise arithmetic
    just before a rounding. Further up, behind a product or a sum, no value is meant to be whole.
    """
    nodes = graph.nodes
    found = [node for node in nodes if type(node.op) in _ENDS]
    sums = [node for node in found if type(node.op) is CumSum and is_float(node.output)]
    ends = [node for node in found if type(node.op) in _QUANTISERS]
    ends += (node for node in _reached(sums, _carriers_after) if isinstance(node.op, Sin | Cos))
    steps = list(filter(_rounds, found))
    names = set[str]()
    for node in (node for node in nodes if node.op.subgraphs):
        if inner := set[str]().union(*map(delicate_values, node.op.subgraphs)):
            names |= inner
            bodies = [each for body in node.op.subgraphs for each in nested_graphs(body)]
            quantises = any(type(n.op) in _QUANTISERS for body in bodies for n in body.nodes)
            (ends if quantises else steps).append(node)
    delicate = _reached(ends, _sources) | _reached(steps, _carriers_before)
    bodies = [g for node in delicate for body in node.op.subgraphs for g in nested_graphs(body)]
    delicate.update(node for body in bodies for node in body.nodes)
    return names | {value.name for node in delicate for value in node.outputs}


def sparing(rule: Rule, names: set[str]) -> Rule:
    """The rule, made exact at these values and at any new one, which may lie among them."""
    return rule.where_exact(lambda at: bool(at.output.name) and at.output.name not in names)


def _rounds(node: Node) -> bool:
    if type(node.op) not in _STEPS or not is_float(node.inputs[0]):
        return False
    return not isinstance(node.op, Cast) or node.op.to in INTEGERS


def _carriers_after(node: Node) -> Iterable[Node]:
    users = () if isinstance(node.op, Sin | Cos) else node.output.users
    return (user for user in users if isinstance(user.op, _CARRIERS))


def _carriers_before(node: Node) -> Iterable[Node]:
    return (source for source in _sources(node) if isinstance(source.op, _CARRIERS))


def _sources(node: Node) -> Iterable[Node]:
    read = () if isinstance(node.op, Shape | Size) else operands(node)
    return (value.producer for value in read if value.producer)


def _reached(nodes: list[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found, pending = set(nodes), list(nodes)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found
