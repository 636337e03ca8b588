"""Pools and resizes, against onnxruntime."""

import onnxruntime
import pytest
from helpers.vector import Laid, assert_close, assert_same, fused, random, run
from onnx import TensorProto, helper

from mspy.support.errors import Error

X = random([2, 19, 13, 10])


def reference(op, inputs=("x",), constants=(), **attrs):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node(op, inputs, "y", **attrs)], "g", [x], [y], constants
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"x": X.astype("float32")})[0]


def check(op, exact, format="5HD", **attrs):
    y = run(op, [Laid(X, format)], Laid(exact.astype("float16"), format), **attrs)
    assert_close(y, exact, ulps=int(op.startswith(("Avg", "ResizeB"))), floor=0.01)


@pytest.mark.parametrize("format", ["5HD", "ND"])
@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize(
    ("size", "strides", "pads"),
    [((3, 3), (2, 2), (1, 1, 1, 1)), ((2, 4), (3, 1), (0, 1, 2, 0)), ((13, 10), (1, 1), (0,) * 4)],
)
def test_padded_pools(format, ceil, size, strides, pads):
    theirs = {
        "kernel_shape": size,
        "strides": strides,
        "pads": pads[::2] + pads[1::2],
        "ceil_mode": ceil,
    }
    ours = {"ksize": (1, 1, *size), "strides": (1, 1, *strides), "pads": pads, "ceil_mode": ceil}
    ours["padding_mode"] = "CALCULATED"
    check("MaxPoolV3", reference("MaxPool", **theirs), format, **ours)
    check("AvgPoolV2", reference("AveragePool", **theirs), format, exclusive=True, **ours)
    counted = reference("AveragePool", count_include_pad=1, **theirs)
    check("AvgPoolV2", counted, format, exclusive=False, **ours)


@pytest.mark.parametrize(("ours", "theirs"), [("MaxPool", "MaxPool"), ("AvgPool", "AveragePool")])
@pytest.mark.parametrize(("mode", "auto_pad"), [("SAME", "SAME_UPPER"), ("VALID", "VALID")])
def test_same_and_valid_pools(ours, theirs, mode, auto_pad):
    exact = reference(theirs, kernel_shape=(4, 3), strides=(2, 2), auto_pad=auto_pad)
    check(ours, exact, kernel_size=(1, 1, 4, 3), strides=(1, 1, 2, 2), pad_mode=mode)


@pytest.mark.parametrize("size", [(26, 20), (17, 5), (4, 31)])
@pytest.mark.parametrize("coordinates", ["asymmetric", "align_corners", "half_pixel"])
def test_resizes(size, coordinates):
    sizes = helper.make_tensor("s", TensorProto.INT64, [4], (*X.shape[:2], *size))
    theirs = {
        "inputs": ("x", "", "", "s"),
        "constants": [sizes],
        "coordinate_transformation_mode": coordinates,
    }
    ours = {
        "size": size,
        "align_corners": coordinates == "align_corners",
        "half_pixel_centers": coordinates == "half_pixel",
    }
    check("ResizeBilinear", reference("Resize", mode="linear", **theirs), **ours)
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    check("ResizeNearestNeighbor", reference("Resize", nearest_mode=rounding, **theirs), **ours)


def test_a_pool_takes_an_epilogue():
    y = reference("MaxPool", kernel_shape=(2, 2)).astype("float16")
    attrs = {"kernel_size": (1, 1, 2, 2), "strides": (1,) * 4, "pad_mode": "VALID"}
    nodes = [("p", "MaxPool", "x", Laid(y, "5HD"), attrs), ("n", "Neg", "p", Laid(y, "5HD"))]
    assert_same(fused({"x": Laid(X, "5HD")}, nodes, "n").outputs()[0], -y)


@pytest.mark.parametrize(
    "change", [{"strides": (1, 1, 0, 1)}, {"kernel_size": (1, 1, 3, 1)}, {"pad_mode": "?"}]
)
def test_a_window_that_does_not_give_the_result_is_refused(change):
    attrs = {"kernel_size": (1,) * 4, "strides": (1,) * 4, "pad_mode": "VALID"}
    with pytest.raises(Error):
        run("MaxPool", [X], X, **attrs | change)
