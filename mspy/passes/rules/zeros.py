"""Where -0 and 0, which are equal, lead to results that are not."""

from mspy.ir import Node, Value
from mspy.ir.dtypes import STRING
from mspy.passes.rewriting import Site
from mspy.passes.rules.facts import fill_of, may_be_float, operand
from mspy.primitives.foreign import Foreign
from mspy.primitives.math import arithmetic, unary
from mspy.primitives.math.cast import BitCast, Cast, CastLike
from mspy.primitives.math.products import Gemm, MatMul
from mspy.primitives.nn.activations import Sigmoid, Softplus
from mspy.primitives.nn.convolution import Convolution
from mspy.primitives.nn.softmax import AlongAxis

# The operators that tell the two apart, and at which inputs: 1 / -0 is -Inf.
_READERS = {
    arithmetic.RealDiv: (1,),
    arithmetic.FloorDiv: (1,),
    arithmetic.Pow: (0,),
    arithmetic.Atan2: (0, 1),
    unary.Reciprocal: (0,),
    unary.Rsqrt: (0,),
    BitCast: (0,),
}
# These give the same for both. A sum of products starts from 0.
_FORGETTERS = (
    *(unary.Abs, unary.Square, unary.Exp, unary.Cos, unary.Cosh, Sigmoid, Softplus, AlongAxis),
    *(MatMul, Gemm, Convolution),
)


def sign_of_zero_matters(at: Site) -> bool:
    """Whether that of the root's result may become more than the sign of another zero."""
    verdicts, seen, pending = at.once(_verdicts), set[Node](), [at.output]
    matters = False
    while pending and not matters:
        x = pending.pop()
        matters = at.nested and x.is_output
        for user in x.users:
            matters = matters or _reads_sign(user, x) or verdicts.get(user, False)
            if user not in seen and user not in verdicts and not _forgets_sign(user):
                seen.add(user)
                pending += filter(may_be_float, user.outputs)
    verdicts.update(dict.fromkeys(seen, matters))
    return matters


def _verdicts() -> dict[Node, bool]:
    """For the nodes that earlier searches passed, so none is passed twice. True may be wrong."""
    return {}


def _reads_sign(node: Node, x: Value) -> bool:
    if isinstance(node.op, arithmetic.Pow) and _is_positive(operand(node, 1)):
        return False
    if isinstance(node.op, Cast | CastLike):
        return getattr(node.output.type, "dtype", None) == STRING
    if node.op.subgraphs or isinstance(node.op, Foreign):
        return True
    return any(node.inputs[position] is x for position in _READERS.get(type(node.op), ()))


def _forgets_sign(node: Node) -> bool:
    if isinstance(node.op, arithmetic.Add | arithmetic.Sub):
        return any(x and x.constant is not None and x.constant.all() for x in node.inputs)
    return isinstance(node.op, _FORGETTERS)


def _is_positive(value: Value | None) -> bool:
    return (fill := fill_of(value)) is not None and bool(fill > 0)
