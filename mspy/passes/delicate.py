"""Finding where a model cannot bear a change in the last bit of a value.

A vocoder sums a pitch up into a phase of many thousand radians, and takes its sine. One bit of the
pitch then moves the whole waveform. In quantising, one bit can move a value by a whole step.
"""

from collections.abc import Callable, Iterable

from mspy.ir import Graph, Node
from mspy.ir.dtypes import FLOATS
from mspy.passes.rewriting import Replacement, Rule, Site
from mspy.passes.rules.facts import operands
from mspy.primitives.elementwise import Elementwise
from mspy.primitives.movement import Movement
from mspy.primitives.quantization import DynamicQuantizeLinear, QuantizeLinear
from mspy.primitives.reduce import CumSum
from mspy.primitives.resize import Resize, Upsample
from mspy.primitives.shape import Reshaping, Shape, Size
from mspy.primitives.unary import Cos, Sin

_STARTS = {CumSum, QuantizeLinear, DynamicQuantizeLinear}
_CARRIERS = Elementwise, Movement, Reshaping, Resize, Upsample


def delicate_values(graph: Graph) -> set[str]:
    """The names of all values that feed a quantiser, or the sine or cosine of a running sum."""
    starts = [node for node in graph.nodes if type(node.op) in _STARTS]
    sums = [node for node in starts if isinstance(node.op, CumSum)]
    ends = [node for node in starts if not isinstance(node.op, CumSum)]
    floating = [node for node in sums if getattr(node.output.type, "dtype", None) in FLOATS]
    ends += (node for node in _reached(floating, _carriers_after) if isinstance(node.op, Sin | Cos))
    return {value.name for node in _reached(ends, _sources) for value in node.outputs}


def sparing(rule: Rule, names: set[str]) -> Rule:
    """The rule, made to decline at these values and at any new one, which may lie among them."""

    def function(at: Site, **bound: object) -> Replacement:
        spared = not at.output.name or at.output.name in names
        return None if spared else rule.function(at, **bound)

    return rule._replace(function=function)


def _carriers_after(node: Node) -> Iterable[Node]:
    users = () if isinstance(node.op, Sin | Cos) else node.output.users
    return (user for user in users if isinstance(user.op, _CARRIERS))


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
