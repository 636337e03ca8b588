import contextlib
import functools
import tempfile
from pathlib import Path

from helpers.calls import all_calls
from helpers.fuzz._models import exercise
from helpers.fuzz._wire import mutate
from helpers.onnx_text import parse

import mspy

__all__ = ["consume", "mutate", "seeds"]

STRUCTURES = [
    """g (float[n,3] x) => (float[n,3] y) <float[3] w = {1, 2, 3}, int64[2] s = {0, -1}> {
        a = Add(x, w)  b = Reshape(a, s)  y = local.Leak<slope = 0.5>(b)
    }
    <domain: "local", opset_import: ["" : 17]>
    Leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""",
    """g (float[2,3] x, bool c) => (float[2,3] y) {
        y = If(c) <then_branch = t () => (float[2,3] a) { a = Relu(x) },
            else_branch = e () => (float[2,3] b) {
                k = Constant<value_float = 2.0>()  b = Mul(x, k)
            }>
    }""",
    """g (float[2] x, int64 n) => (float[2] y, float[?,2] all) {
        y, all = Loop(n, , x) <body = b (int64 i, bool go, float[2] s)
            => (bool on, float[2] next, float[2] seen) {
                on = Identity(go)  next = Add(s, x)  seen = Neg(s)
            }>
    }""",
    """g (float[4,2] x) => (float[?,2] y, z) <int64 one = {1}> {
        parts = SplitToSequence(x, one)  a = SequenceAt(parts, one)
        more = SequenceInsert(parts, a)  y = ConcatFromSequence<axis = 0>(more)
        z = local.Unknown<tag = "t", sizes = [1, 2]>(y)
    }""",
]


@functools.cache
def seeds():
    found = [parse(text).SerializeToString() for text in STRUCTURES]
    with tempfile.TemporaryDirectory() as folder:
        for call in all_calls():
            with contextlib.suppress(mspy.Error):  # ONNX does not have every operator.
                mspy.save(call.graph(), Path(folder) / "seed.onnx")
                found.append((Path(folder) / "seed.onnx").read_bytes())
    return found


def consume(data):
    exercise(data, ".onnx")
