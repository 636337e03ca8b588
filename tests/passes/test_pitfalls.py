"""Faults that other optimisers have shipped, each in its smallest form."""

import numpy as np
import pytest
from helpers.onnx_snippets import snippet
from helpers.onnx_text import oracle, parse, read
from helpers.rewritten import op_types, simplified, written

import mspy


def result_on(model, x):
    return oracle(simplified(model, [{"x": x}]), {"x": x})[0].tolist()


def test_zeros_padded_before_a_max_pool_still_win():
    body = "p = Pad(x, [0,0,1,1,0,0,1,1])  y = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(p)"
    x = np.full((1, 1, 4, 4), -1, np.float32)
    assert result_on(snippet("[1,1,4,4] x", body), x) == [[[[0, 0], [0, 0]]]]


def test_a_negative_pad_stays_out_of_a_convolution():
    model = snippet("[1,1,4,4] x", "p = Pad(x, [0,0,-1,-1,0,0,-1,-1])  y = Conv(p, [[[[1.0]]]])")
    x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    assert result_on(model, x) == [[[[5, 6], [9, 10]]]]
    assert not simplified(model).graph.node[-1].attribute


@pytest.mark.parametrize(("name", "dtype"), [("float", "float32"), ("double", "float64")])
def test_relu_and_a_clip_with_no_maximum(name, dtype):
    model = snippet(f"{name}[3] x", f"a = Relu(x)  y = Clip(a, {dtype}:1.0)")
    assert result_on(model, np.array([-2, 0.5, 3], dtype)) == [1, 1, 3]


@pytest.mark.parametrize(("x", "left"), [("[512,512]", 1), ("[n,512,1]", 2)])
def test_a_large_fill_is_not_written_out(x, left):
    body = "a = ConstantOfShape<value = float[1] {1}>([512,512])  y = Add(x, a)"
    result = simplified(snippet(f"{x} x", body))
    assert len(op_types(result)) == left and result.ByteSize() < 500


@pytest.mark.parametrize("x", ["[n,16] x", "[n,m,16] x"])
def test_a_table_that_is_also_used_transposed_is_stored_once(x):
    body = "w = Identity(weight[500,16])  z = Gather(w, i)  t = Transpose(w)  y = MatMul(x, t)"
    result = simplified(snippet(f"{x}, int64[n] i", body))
    assert result.ByteSize() < 500 * 16 * 4 + 1000


def test_an_inlined_branch_brings_its_own_initializers():
    model = parse(
        """g (float[1,3] x) => (float[3] y) <bool c = {1}> {
            y = If(c) <then_branch = t () => (float[3] a) <int64[1] axes = {0}> {
                a = Squeeze(x, axes)
            }, else_branch = e () => (float[3] b) <int64[1] axes = {3}> { b = Reshape(x, axes) }>
        }"""
    )
    assert op_types(simplified(model)) == ["Squeeze"]


def test_two_outputs_that_become_one_value_keep_their_names():
    result = simplified(snippet("[3] x", "y = Relu(x)  z = Concat<axis = 0>(y)"))
    assert [list(node.output) for node in result.graph.node] == [["y"], ["z"]]


def test_a_window_may_not_start_in_the_padding():
    body = "y = MaxPool<kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1>(x)"
    assert mspy.infer(read(snippet("[4,4,12,12] x", body))).outputs[0].shape == (4, 4, 6, 6)


def test_an_open_batch_that_reaches_a_reshape_stays_open():
    body = "s = Shape<end = 1>(x)  t = Concat<axis = 0>(s, [6])  y = Reshape(x, t)"
    result = simplified(snippet("[batch,2,3] x", body))
    assert op_types(result) == ["Reshape"]
    assert result.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"


@pytest.mark.parametrize(
    "draw",
    ["RandomNormal<shape = [2]>()", "RandomUniformLike([1.0])", "Dropout([1.0], 0.5, True)"],
)
def test_random_nodes_are_neither_folded_nor_merged(draw):
    model = snippet("", f"a = {draw}  b = {draw}  y = Sub(a, b)")
    assert op_types(written(mspy.simplify(read(model)))) == op_types(model)


def test_a_large_constant_resize_is_left_as_a_node():
    model = snippet("", "y = Resize(weight[1,3,8,8], , [1.0,1.0,4096.0,4096.0])")
    assert op_types(written(mspy.simplify(read(model)))) == ["Resize"]


@pytest.mark.parametrize("keys", ["Identity(past)", "Gather(past, 0)"])
def test_a_cache_may_start_empty(keys):
    body = f"k = {keys}  z = Concat<axis = -1>(k, k)  s = Size(past)  y = Less(0, s)"
    feeds = [{"past": np.ones((2, size), "f4")} for size in (0, 2)]
    assert "Less" in op_types(simplified(snippet("[2,p] past", body), feeds))


@pytest.mark.parametrize("plus_zero", ["Add(x, 0.0)", "Sub(x, -0.0)"])
@pytest.mark.parametrize("reader", ["Reciprocal(n)", "Div(1.0, n)", "Pow(n, -1.0)"])
def test_a_zero_keeps_its_sign_on_the_way_to_a_divisor(plus_zero, reader):
    graph = read(snippet("[2,1] x", f"a = {plus_zero}  n = Neg(a)  y = {reader}"))
    x = np.array([[0.0], [-0.0]], "f4")
    for result in mspy.run(mspy.simplify(graph), [x]), mspy.compile(graph).run([x]):
        (y,) = result.values()
        assert (y < -6e4).all()


def test_adding_zero_goes_where_no_divisor_sees_the_sign():
    model = snippet("[2] x", "a = Add(x, 0.0)  e = Exp(a)  y = Div(a, e)")
    assert op_types(written(mspy.simplify(read(model)))) == ["Exp", "Div"]
