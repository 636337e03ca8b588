# ruff: noqa: E501
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers.onnx_snippets import snippet
from helpers.onnx_text import read
from helpers.rewritten import op_types, simplified, written

import mspy
from mspy.support.errors import ModelWarning


def folded(body):
    (y,) = mspy.simplify(read(snippet("", body))).outputs
    return y.constant


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(weight[5,1], weight[6])",
        "y = Gather<axis = 1>(weight[5,6], [-1,0,-6])",
        "y = Slice(weight[5,6], [-1,-9223372036854775808], [-9223372036854775808,4], [0,1], [-2,1])",
        "a = Transpose(weight[40,30])  y = MatMul(a, weight[40,2])",
        "y = Conv<pads = [1, 1, 1, 1]>(weight[1,2,8,8], weight[2,2,3,3])",
        'y = Resize<mode = "cubic">(weight[1,4,16,16], , [1.0,1.0,0.5,0.5])',
        "y = NonZero([0,3,0,1])",
        "y = Det(weight[3,3])",
        "a = ConstantOfShape<value = float[1] {2}>([512,512])  y = ReduceMean(a)",
        "y = Loop(5, , weight[20]) <body = b (int64 i, bool go, float[20] s) => (bool on, float[20] t) { on = Identity(go)  t = Add(s, s) }>",
    ],
)
def test_a_folded_value_is_the_value_of_a_run(body):
    assert op_types(simplified(snippet("", body))) == []


@pytest.mark.parametrize(
    ("body", "expected"),
    [("[q] y = Div([1.0,-1.0], 0.0)", [np.inf, -np.inf]), ("[q] y = Reciprocal([0.0])", [np.inf])],
)
def test_float_division_by_zero_warns_and_gives_the_ieee_result(body, expected):
    with pytest.warns(ModelWarning, match="`q`"):
        assert folded(body).tolist() == expected


def test_integer_division_by_zero_stays_and_fails_when_run():
    with pytest.warns(ModelWarning, match="`q`"):
        graph = mspy.simplify(read(snippet("", "[q] y = Div([4,2], [2,0])")))
    with pytest.raises(mspy.Error, match="`q`"):
        mspy.run(graph, [])


def test_the_least_integer_over_minus_one_does_not_trap():
    assert folded("y = Div(int32:[-2147483648], int32:-1)").tolist() == [-(2**31)]


def test_the_sign_of_zero_is_kept():
    assert not np.signbit(folded("y = Abs(-0.0)"))
    assert np.signbit(folded("y = Neg(0.0)"))


def test_halves_are_rounded_once_to_even():
    assert folded("y = Add(float16:[2048.0,2050.0], float16:1.0)").tolist() == [2048, 2052]


@pytest.mark.parametrize(
    "body", ["[q] y = Gather(weight[20], [20])", "[q] y = Slice(weight[4], [0], [4], [0], [0])"]
)
def test_a_node_that_can_never_run_is_an_error(body):
    with pytest.raises(mspy.Error, match="`q`"):
        folded(body)


def test_the_limit_on_growth_can_be_set():
    model = snippet("[64,64] x", "a = Tile(weight[1,64], [64,1])  y = Add(x, a)")
    assert op_types(simplified(model)) == ["Tile", "Add"]
    assert op_types(simplified(model, fold_limit=1 << 14)) == ["Add"]


def test_bytes_that_were_saved_pay_for_larger_constants():
    model = snippet("[64,64] x", "a = Tile(weight[1,64], [64,1])  b = Add(x, a)  c = Gather(weight[99,64], 0)  y = Mul(b, c)")  # fmt: skip
    result = simplified(model)
    assert op_types(result) == ["Add", "Mul"]
    assert result.ByteSize() < model.ByteSize()


def test_equal_nodes_and_constants_are_merged_and_dead_ones_dropped():
    body = "a = Mul(x, 2.0)  b = Mul(x, 2.0)  unused = Exp(b)  y = Max(a, b)"
    result = simplified(snippet("[n] x", body))
    assert (op_types(result), len(result.graph.initializer)) == (["Mul", "Max"], 1)


def test_large_weights_are_merged_only_if_equal_throughout():
    model = snippet("[1000] x", "y = Sum(x, weight[1000], weight[1000], weight[1000])")
    first, second, third = model.graph.initializer
    second.raw_data = first.raw_data
    third.raw_data = first.raw_data[:400] + bytes(4) + first.raw_data[404:]
    assert len(simplified(model).graph.initializer) == 2


def test_quantised_weights_stay_quantised():
    model = snippet("[2] x", "w = DequantizeLinear(int8:[1,2], 0.5)  y = Mul(x, w)")
    assert op_types(written(mspy.simplify(read(model)))) == ["DequantizeLinear", "Mul"]


def full(name, shape, value="float[1] {1}"):
    return f"{name} = ConstantOfShape<value = {value}>({shape})  "


BODY = "b (int64 i, bool go, s) => (bool on, t) { on = Identity(go)  t = MatMul(s, s) }"
GREEDY = [
    full("a", "[100000,100000]") + "y = ReduceSum(a)",
    "a = Range(0, 1000000000000, 1)  y = Gather(a, 5)",
    "y = Resize(weight[1,1,2,2], , [1.0,1.0,100000.0,100000.0])",
    full("a", "[1,1,1,1000000]")
    + 'y = Resize<mode = "linear">(a, , , [1,1,1000000,1])  z = ReduceSum(y)',
    full("a", "[1,1,2000,2000]")
    + full("w", "[1,1,1000,1000]")
    + "c = Conv(a, w)  y = ReduceSum(c)",
    "y = Conv<pads = [30000, 30000, 0, 0], strides = [30000, 30000]>(weight[1,1,1,1], weight[1,1,1,1])",
    "y = ConvTranspose<pads = [30000, 30000, 0, 0], strides = [30000, 30000]>(weight[1,1,2,2], weight[1,1,1,1])",
    "y = MaxPool<kernel_shape = [30000, 30000], pads = [29999, 29999, 0, 0]>(weight[1,1,1,1])",
    full("a", "[999,999]") + 'y = Einsum<equation = "ab,ac,ad,bc,bd,cd->">(a, a, a, a, a, a)',
    full("a", "[1400,1400]", "int64[1] {1}")
    + "b = MatMul(a, a)  c = MatMul(b, b)  y = ReduceSum(c)",
    "y = LRN<size = 2000000001>(weight[1,2,1,1])",
    'y = Pad<mode = "edge">([1.0,2.0], [2000000000,-2000000000])',
    "y = Pad([1.0,2.0], [2000000000,-2000000000])",
    full("a", "[0,60000,60000]") + "y = Trilu(a)",
    full("a", "[2000000000,0]") + "y = Softmax(a)",
    "y = OneHot(int64:[], 2000000000, [0.0,1.0])",
    full("w", "[0,1000000000]") + "a = MatMul(x, w)  y = Mul(a, 0.5)",
    f"y = Loop(1000000000000, , weight[4,4]) <body = {BODY}>",
    f"y = Loop(, True, weight[4,4]) <body = {BODY}>",
    full("a", "[1000,1000]") + f"y = Loop(3000, , a) <body = {BODY}>",
    full("a", "[60000]")
    + "q = SplitToSequence<keepdims = 0>(a)  y = ConcatFromSequence<axis = 0, new_axis = 1>(q)",
    "y = RoiAlign<sampling_ratio = 100000>(weight[1,1,2,2], weight[1,4], [0])",
    "a0 = Concat<axis = 0>([1.0], [2.0])  "
    + "".join(f"a{i + 1} = Concat<axis = 0>(a{i}, a{i})  " for i in range(34))
    + "y = ReduceSum(a34)",
    'a0 = Constant<value_string = "ab">()  '
    + "".join(f"a{i + 1} = StringConcat(a{i}, a{i})  " for i in range(34))
    + "y = Identity(a34)",
]
# Any that took gigabytes or hung would pass the limits on address space or processor time.
UNDER_LIMITS = """import contextlib, resource, sys, mspy, onnx.reference
from mspy.support.errors import LimitError
LimitError.__init__ = None  # Folding would swallow a refused allocation.
def used():
    return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for path in sys.argv[1:]:
    print(path, file=sys.stderr, flush=True)
    resource.setrlimit(resource.RLIMIT_CPU, (int(sum(resource.getrusage(0)[:2])) + 20, -1))
    resource.setrlimit(resource.RLIMIT_AS, (used() + 2**32, -1))
    with contextlib.suppress(mspy.Error):
        mspy.save(mspy.simplify(mspy.load(path)), path)
    assert int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) < 600_000
"""


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")
def test_a_small_model_cannot_claim_much_memory_or_time(tmp_path):
    paths = [tmp_path / f"{number}.onnx" for number in range(len(GREEDY))]
    for body, path in zip(GREEDY, paths, strict=True):
        onnx.save(snippet("[1,0] x", body, opset=20), path)
    done = subprocess.run([sys.executable, "-c", UNDER_LIMITS, *paths], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-1000:]
    assert max(path.stat().st_size for path in paths) < 10_000
