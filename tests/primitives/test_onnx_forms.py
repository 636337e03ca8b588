"""ONNX nodes as files have them, old opsets included, against onnxruntime and with no fallback."""

import numpy as np
import onnx
import pytest
from helpers import laws
from helpers.onnx_text import oracle, read
from onnx import helper, numpy_helper

import mspy
from mspy.primitives.foreign import without_fallback

INF, NAN, END = np.inf, np.nan, 2**63 - 1


def normal(*shape):
    return np.asarray(np.random.default_rng(shape).normal(size=shape), np.float32)


def f32(*values):
    return np.float32(values)


def i64(*values):
    return np.int64(values)


def node(op_type, opset, *inputs, outputs=1, **attributes):
    """A model of one node, and its feed. All inputs but the first are constants."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    results, x = [f"y{i}" for i in range(outputs)], np.asarray(inputs[0])
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attributes)],
        f"{op_type}-{opset}",
        [helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            numpy_helper.from_array(np.asarray(array), name)
            for name, array in zip(names[1:], inputs[1:], strict=True)
            if name
        ],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), {"x0": x}


def assert_agrees(model, feed, expected=None):
    expected = oracle(model, feed) if expected is None else expected
    with without_fallback():
        graph = mspy.infer(read(model))
        results = laws.run(graph, feed.values())
    laws.assert_same(results, expected, 1e-4)
    for value, result in zip(graph.outputs, results, strict=True):
        laws.assert_type_covers(value.type, result, {})


X, IMAGE, CHANNELS = normal(2, 3, 4), normal(2, 4, 5, 6), normal(4)
ODD = f32(-INF, -2.5, -0.5, -0.0, 0, 0.5, 1.5, 2.5, 100, INF, NAN)
WHOLE = i64(-7, -1, 0, 1, 7, 2**53 + 1)
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp"
FUNCTIONS = """Abs Neg Sign Floor Ceil Round Reciprocal Sqrt Log Tanh Erf Sigmoid Relu LeakyRelu Elu
    Selu Softplus HardSigmoid IsNaN IsInf Sinh Asinh"""
FORMS = [
    node("Slice", 9, X, starts=[1, -3], ends=[END, -1], axes=[0, 2]),
    node("Slice", 9, X, starts=[0, 5], ends=[1, 9]),
    node("Slice", 10, X, np.int32([9]), np.int32([-9]), np.int32([-1]), np.int32([-2])),
    node("Slice", 13, X, i64(-END - 1), i64(END), i64(1), i64(END)),
    node("Slice", 13, X, i64(END), i64(-END - 1), i64(1), i64(-END - 1)),
    node("Slice", 13, X, i64(-9), i64(-9), i64(1), i64(-1)),
    node("Pad", 9, X, pads=[0, 1, -1, 0, 2, 1], value=1.5),
    node("Pad", 10, X.astype(float), pads=[0, 1, 2, 0, 2, 1], mode="reflect"),
    node("Pad", 11, X, i64(0, 0, -1, 0, 0, 2), mode="edge"),
    node("Pad", 11, X, i64(0, 0, -1, 0, 0, 2), mode="reflect"),
    node("Pad", 19, X, i64(5, 2), None, i64(-1), mode="wrap"),
    node("Pad", 13, X > 0, i64(0, 0, 1, 0, 0, 1), np.True_),
    node("Pad", 13, X, i64(0, 0, 2, 0, 0, -5)),
    node("Clip", 9, X, min=-0.5),
    node("Clip", 10, X.astype(np.float16), max=1.0),
    node("Clip", 11, X, np.float32(1), np.float32(-1)),
    node("Clip", 11, ODD[1:-2], None, np.float32(1)),
    node("Clip", 13, ODD, np.float32(-1), np.float32(1)),
    node("Clip", 12, WHOLE, np.int64(0)),
    node("Squeeze", 11, normal(1, 2, 1), axes=[-1]),
    node("Squeeze", 9, normal(1, 2, 1)),
    node("Squeeze", 13, normal(1, 2, 1), i64()),
    node("Unsqueeze", 11, X, axes=[-1, 0]),
    node("Unsqueeze", 13, X, np.int64(1)),
    node("Split", 9, X, outputs=2, axis=2, split=[1, 3]),
    node("Split", 11, X, outputs=2, axis=-1),
    node("Split", 13, X, i64(0, 3), outputs=2, axis=1),
    node("Split", 18, normal(7), outputs=3, num_outputs=3),
    node("TopK", 9, X, outputs=2, k=2),
    node("TopK", 10, X, i64(2), outputs=2, axis=1),
    node("TopK", 11, i64(1, 3, 3, 1, 3), i64(4), outputs=2, largest=0),
    node("TopK", 11, X, i64(0), outputs=2),
    *(node(name, 11, X) for name in ("Softmax", "LogSoftmax", "Hardmax")),
    node("Softmax", 9, X, axis=0),
    node("Softmax", 13, f32([-INF, 0, 1], [-3e38, -3e38, -3e38], [3e38, 0, 1])),
    *(node(f"Reduce{name}", 11, X, axes=[0, -1], keepdims=0) for name in REDUCTIONS.split()),
    *(node(f"Reduce{name}", 9, X) for name in REDUCTIONS.split()),
    *(node(f"Reduce{name}", 18, normal()) for name in REDUCTIONS.split()),
    node("ReduceMean", 13, np.int32([[-3, -4], [3, 4]]), axes=[1]),
    node("ReduceL2", 13, np.int32([300, 400])),
    node("ReduceSum", 13, X, i64(), noop_with_empty_axes=1),
    node("ArgMax", 9, i64([1, 3, 3]), axis=1),
    node("ArgMin", 12, i64([1, 3, 1]), axis=-1, select_last_index=1, keepdims=0),
    node("Upsample", 8, IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    node("Upsample", 9, IMAGE, f32(1, 1, 1.7, 3), mode="linear"),
    *(node("Resize", 10, IMAGE, f32(1, 1, 0.6, 1.7), mode=m) for m in ("nearest", "linear")),
    node("Resize", 11, IMAGE, f32(), f32(), i64(2, 4, 3, 9), nearest_mode="ceil"),
    node("Scatter", 9, X, i64([[1], [0]]), normal(1, 2, 1), axis=2),
    node("ScatterND", 11, X, i64([-1, 2]), normal(1, 4)),
    node("Gather", 9, X, np.int32(-1), axis=1),
    node("Gather", 13, X, np.zeros((0, 2), np.int64)),
    node("GatherND", 11, X, i64([[-1]])),
    node("OneHot", 9, f32(0, 2, 5), np.float32(3), f32(-1, 1)),
    node("OneHot", 11, i64(-1, -4, 1), i64(3), i64(0, 7), axis=0),
    node("Gemm", 9, normal(3, 2), normal(3, 4), normal(), transA=1, alpha=0.5, beta=2.0),
    node("Gemm", 11, normal(2, 0), normal(0, 4), CHANNELS),
    node("BatchNormalization", 8, IMAGE, *[CHANNELS] * 3, abs(CHANNELS), spatial=1),
    node("BatchNormalization", 9, normal(3, 4), *[CHANNELS] * 3, abs(CHANNELS), momentum=0.5),
    node("GroupNormalization", 18, IMAGE, normal(2), normal(2), num_groups=2),
    node("Dropout", 9, X, ratio=0.5),
    node("Dropout", 12, X, np.float32(0.5), outputs=2),
    node("PRelu", 9, IMAGE, normal(4, 1, 1)),
    node("Flatten", 9, X, axis=3),
    node("Reshape", 9, X, i64(0, -1)),
    node("Reshape", 14, normal(0, 3), i64(3, 0), allowzero=1),
    node("Reshape", 13, normal(0, 3, 4), i64(-1, 6)),
    node("Expand", 9, normal(3, 1), i64(0, 1, 2)),
    node("Tile", 9, X, i64(2, 0, 1)),
    node("Shape", 15, X, start=-9, end=9),
    node("DepthToSpace", 9, IMAGE, blocksize=2),
    node("Range", 11, np.float32(0), np.float32(0.3), np.float32(0.1)),
    node("Range", 11, np.float32(1), np.float32(2), np.float32(0.1)),
    node("Range", 11, np.int64(5), np.int64(1), np.int64(1)),
    node("CumSum", 11, WHOLE, np.int32(-1), exclusive=1, reverse=1),
    node("Trilu", 14, X > 0, np.int64(-9)),
    node("NonZero", 9, ODD),
    node("Compress", 9, X, np.array([False, True, True, False, False]), axis=1),
    node("Einsum", 12, X, normal(4), equation="...i, i"),
    node("Einsum", 12, normal(3, 3), equation="ii"),
    node("Einsum", 12, X, normal(4, 2), equation="bdc,ca"),
    *(node("Mod", 10, WHOLE[:5], i64([3], [-3]), fmod=fmod) for fmod in (0, 1)),
    node("Mod", 13, ODD, f32([2], [-2]), fmod=1),
    node("Div", 9, WHOLE, i64([2], [-2])),
    node("Pow", 12, ODD, i64([2], [-1], [0])),
    node("Pow", 12, i64(2, 3, 4), f32(0.5, 2, -1)),
    *(node(name, 13, ODD, ODD[:, None]) for name in ("Max", "Min", "Less", "GreaterOrEqual")),
    node("Sum", 9, X, CHANNELS, normal()),
    *(node(name, 13, ODD[:-1] if name in ("Sign", "Relu") else ODD) for name in FUNCTIONS.split()),
    *(node("Cast", 9, ODD[1:-2], to=to) for to in (3, 5, 6, 7, 10, 11)),
    node("Cast", 9, ODD, to=9),
    *(node("Cast", 13, WHOLE, to=to) for to in (1, 2, 3, 6, 9, 13)),
]


@pytest.mark.parametrize(("model", "feed"), FORMS, ids=[model.graph.name for model, _ in FORMS])
def test_form(model, feed):
    assert_agrees(model, feed)


def test_the_mask_of_an_old_dropout_has_the_dtype_of_its_input():
    model, feed = node("Dropout", 9, X, outputs=2)
    assert oracle(model, feed)[1].dtype == X.dtype
    assert_agrees(model, feed, [X, np.ones_like(X)])


def window(rng, op_type):
    rank, pool = rng.choice([1, 2, 2, 3]), op_type.endswith("Pool")
    kernel, strides, dilations = rng.integers(1, 4, (3, rank)).tolist()
    settings = {"kernel_shape": kernel, "strides": strides}
    if rng.random() < 0.3:
        settings["auto_pad"] = rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"]).item()
        settings["strides"] = list(map(min, strides, kernel))  # Else onnxruntime pads by -1.
    else:
        settings |= {"dilations": dilations, "pads": rng.integers(0, kernel * 2).tolist()}
        settings |= {"ceil_mode": rng.integers(2)} if pool else {}
    x = normal(2, 4, *rng.integers(7, 11, rank))
    if op_type == "AveragePool":
        settings["count_include_pad"] = rng.integers(2)
    if op_type == "ConvTranspose" and "pads" in settings:
        settings["output_padding"] = rng.integers(0, strides).tolist()
    if pool:
        return node(op_type, 22, x, outputs=1 + (op_type == "MaxPool"), **settings)
    group = rng.choice([1, 2, 4])
    return node(op_type, 11, x, normal(4, 4 // group, *kernel), CHANNELS, group=group, **settings)


def resize(rng, op_type):
    ways = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    settings = {
        "mode": rng.choice(["nearest", "linear", "cubic"]).item(),
        "coordinate_transformation_mode": rng.choice([*ways.split(), "tf_crop_and_resize"]).item(),
        "nearest_mode": rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    }
    if settings["mode"] == "cubic":
        settings |= {"exclude_outside": rng.integers(2), "cubic_coeff_a": -0.5}
    roi, sizes = f32(0, 0, 0.13, -0.21, 1, 1, 0.87, 1.17), i64(2, 4, *rng.choice([2, 3, 8, 13], 2))
    if rng.random() < 0.5 or "crop" in settings["coordinate_transformation_mode"]:
        return node(op_type, 19, IMAGE, roi, None, sizes, **settings)
    scales = f32(1, 1, *rng.choice([0.5, 0.7, 1.5, 2, 3], 2))
    return node(op_type, 19, IMAGE, None, scales, **settings)


def suppression(rng, op_type):
    boxes, scores = np.float32(rng.integers(0, 9, (2, 30, 4))), np.round(normal(2, 3, 30), 1)
    settings = i64(rng.integers(20)), f32(rng.choice([0, 0.25, 0.5])), f32(rng.choice([-1, 0.5]))
    given = settings[: rng.choice([0, 1, 2, 3, 3])]
    return node(op_type, 11, boxes, scores, *given, center_point_box=rng.integers(2))


def roi_align(rng, op_type):
    boxes = np.float32(np.sort(rng.uniform(-3, 14, (3, 2, 2)), 1).reshape(3, 4))
    settings = {"mode": rng.choice(["avg", "max"]), "sampling_ratio": rng.integers(3)}
    settings |= {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    return node(op_type, rng.choice([10, 16]), IMAGE, boxes, i64(1, 0, 1), **settings)


MAKERS = {"Resize": resize, "NonMaxSuppression": suppression, "RoiAlign": roi_align}
MAKERS |= dict.fromkeys(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"], window)


@pytest.mark.parametrize("op_type", MAKERS)
def test_random_attributes(op_type):
    rng = np.random.default_rng(0)
    for _ in range(40):
        assert_agrees(*MAKERS[op_type](rng, op_type))
