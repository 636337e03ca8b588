"""GroupQueryAttention, spelled out over a cache of fixed length."""

from typing import Any, Final

from mspy.ir import Graph, Node, Value
from mspy.passes.inference import infer
from mspy.passes.legalise import builder_at
from mspy.porting.decoders.interface import ROWS
from mspy.porting.decoders.places import key_places
from mspy.primitives.contract.build import constant
from mspy.primitives.contrib.family import finite, padded
from mspy.primitives.contrib.heads import mixed, scores_of
from mspy.primitives.contrib.ort_decoding import OrtGroupQueryAttention
from mspy.primitives.foreign import Foreign
from mspy.primitives.math.arithmetic import Add, Mul, RealDiv, Sub
from mspy.primitives.math.logic import Greater, LessEqual, LogicalAnd, Select
from mspy.primitives.math.unary import Tanh
from mspy.primitives.nn.attention import RotaryEmbedding
from mspy.primitives.tensor.shape import ExpandDims
from mspy.primitives.tensor.slicing import Concat
from mspy.support.errors import UnsupportedError

NEVER: Final = -3.4e38
_WINDOWED: Final = "sliding_window_cache"


def with_whole_caches(given: Graph) -> Graph:
    """A layer that keeps only its window's rows gives the same logits if it keeps them all."""
    if not any(map(_keeps_a_window, given.nodes)):
        return given
    import onnx  # Slow to import.

    graph = given.copy()
    for node in filter(_keeps_a_window, graph.nodes):
        assert isinstance(node.op, Foreign)
        protos = map(onnx.AttributeProto.FromString, node.op.protos)
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in protos}
        attributes = {k: x.decode() if isinstance(x, bytes) else x for k, x in attributes.items()}
        attributes |= {_WINDOWED: 0, "num_outputs": len(node.outputs)}
        node.set_op(OrtGroupQueryAttention.from_onnx(attributes, 1) or node.op)
    return infer(graph)


def _keeps_a_window(node: Node) -> bool:
    return isinstance(node.op, Foreign) and any(_WINDOWED.encode() in x for x in node.op.protos)


def spell_attention(graph: Graph, mask: Value, positions: Value, slots: int) -> None:
    """The operator moves the new rows in behind the filled ones. Here they follow the last slot."""
    biases: dict[Any, Value] = {}
    for node in graph.nodes:
        if not isinstance(op := node.op, OrtGroupQueryAttention):
            continue
        with builder_at(node):
            assert node.inputs[0]
            if (kind := (op.local_window_size, node.inputs[0].dtype)) not in biases:
                visible = visible_keys(mask, positions, slots, op.local_window_size)
                biases[kind] = Select()(visible, constant(0, kind[1]), finite(NEVER, kind[1]))
            results = _attended(node, op, positions, biases[kind])
        for value, result in zip(node.outputs, results, strict=False):
            value.replace_uses(result)
        graph.remove(node)


def visible_keys(mask: Value, positions: Value, slots: int, window: int = 0) -> Value:
    keys = ExpandDims()(key_places(positions, slots), [1, 2])
    queries = ExpandDims()(positions, [1, 3])
    visible = LogicalAnd()(
        Greater()(ExpandDims()(mask, [1, 2]), constant(0, mask.dtype)), LessEqual()(keys, queries)
    )
    return LogicalAnd()(visible, Greater()(keys, Sub()(queries, window))) if window > 0 else visible


def _attended(node: Node, op: OrtGroupQueryAttention, positions: Value, bias: Value) -> list[Value]:
    query, key, value, past_key, past_value, _, _, cos, sin, _, own, sinks = padded(node.inputs, 12)
    if own or op.qk_output or not (past_key and past_value):
        raise UnsupportedError(
            f"{node.label} has a bias, returns its scores or lacks a cache",
            hint="export the model with its attention in plain operators",
        )
    q, k, v = op.heads(query, key, value)
    if op.do_rotary:
        rotated = 2 * cos.shape[-1]
        rotate = RotaryEmbedding(
            interleaved=op.rotary_interleaved,
            rotary_embedding_dim=0 if rotated == q.shape[-1] else rotated,
        )
        q, k = (rotate(x, cos, sin, positions) for x in (q, k))
    k, v = Concat(axis=ROWS)(past_key, k), Concat(axis=ROWS)(past_value, v)
    scores = scores_of(q, k, op.scale)
    if op.softcap:
        cap = constant(op.softcap, q.dtype)
        scores = Mul()(Tanh()(RealDiv()(scores, cap)), cap)
    return [mixed(op.weights(Add()(scores, bias), sinks), v, q), k, v]
