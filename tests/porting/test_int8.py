"""CANN's form of int8 against NumPy, and prepared quantised models against onnxruntime."""

import numpy as np
import onnx
import pytest
from helpers.onnx_text import oracle
from onnx import helper, numpy_helper
from onnxruntime import quantization

import mspy
from mspy.primitives.nn import ascend_int8
from mspy.primitives.nn.ascend_int8 import packed_scales
from mspy.support.errors import UnsupportedError

f16, f32 = np.float16, np.float32
node, UINT8 = helper.make_node, quantization.QuantType.QUInt8


def saved(path, nodes, shape, weights, rank=None):
    ends = [[helper.make_tensor_value_info(n, 1, s)] for n, s in (("x", shape), ("y", rank))]
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "g", *ends, tensors)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def quantised(x, scale, offset, rounding=np.rint):
    return np.clip(rounding(x.astype(f16) * f16(scale) + f16(offset)), -128, 127).astype(f32)


PRODUCTS = {
    "Conv": ((2, 6, 7, 5), (4, 3, 3, 3), {"pads": [1, 0, 2, 1], "group": 2}),
    "ConvTranspose": ((2, 6, 3, 5), (6, 4, 3, 3), {"strides": [2, 1], "pads": [1, 0, 0, 1]}),
    "Gemm": ((3, 40), (4, 40), {"transB": 1}),
    "MatMul": ((2, 4, 40), (40, 4), {}),
}


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize(
    ("chip", "mode"), [("310P3", "force_fp16"), ("310P3", "force_fp32"), ("910B2", "force_fp16")]
)
def test_a_product_has_the_devices_arithmetic(kind, chip, mode, tmp_path):
    rng, (shape, filters, attributes) = np.random.default_rng(0), PRODUCTS[kind]
    x, w = rng.standard_normal(shape, f32), rng.integers(-127, 128, filters, np.int8)
    bias, scales = rng.integers(-999, 999, 4, np.int32), rng.uniform(1e-4, 1e-3, 4).astype(f32)
    product = [node(kind, ["q", "w", "b"], ["y"], **attributes)]
    if kind == "MatMul":
        product = [node(kind, ["q", "w"], ["p"]), node("Add", ["p", "b"], ["y"])]
    floats = {"w": w.astype(f32), "b": bias.astype(f32)}
    plain = saved(tmp_path / "f.onnx", [node("Identity", ["x"], ["q"]), *product], shape, floats)
    (sums,) = oracle(onnx.load(plain), {"x": quantised(x, 41.3, -19) + 19})
    cut = (scales.view(np.uint32) & 0xFFFFE000).view(f32)
    expected = (sums * (cut[:, None, None] if "Conv" in kind else cut)).astype(f16)

    product[-1].output[0] = "sums"
    first = node("AscendQuant", ["x"], ["q"], scale=41.3, offset=-19.0, dst_type="INT8")
    nodes = [first, *product, node("AscendDequant", ["sums", "s"], ["y"])]
    weights = {"w": w, "b": bias, "s": scales.view(np.uint32).astype(np.uint64)}
    mspy.save(mspy.simplify(mspy.load(saved(plain, nodes, shape, weights))), tmp_path / "q.onnx")
    graph = mspy.load(tmp_path / "q.onnx")
    program = mspy.compile(graph, chip, precision_mode=mode)
    assert not program.summary.aicpu and program.summary.forecast_us
    np.testing.assert_array_equal(program.run([x])["y"], expected)
    report = mspy.check(graph, [x], chip, precision_mode=mode)
    assert report.passed and not report.refusals


@pytest.mark.parametrize("mode", ["Round", "Floor", "Ceil", "Trunc"])
def test_each_step_of_a_quantiser_is_float16(mode, tmp_path):
    x = np.linspace(-5, 5, 4001, dtype=f32)
    nodes = [
        node("AscendQuant", ["x"], ["q"], scale=41.3, offset=7.0, round_mode=mode),
        node("AscendAntiQuant", ["q"], ["y"], scale=0.0242, offset=7.0),
    ]
    program = mspy.compile(mspy.load(saved(tmp_path / "m.onnx", nodes, x.shape, {})))
    q = quantised(x, 41.3, 7, getattr(np, mode.lower()))
    assert not program.summary.aicpu
    np.testing.assert_array_equal(program.run([x])["y"], (q - 7).astype(f16) * f16(0.0242))


@pytest.mark.parametrize(
    ("between", "scale", "cause"), [(True, 1, "with an offset"), (False, 1 << 40, "upper 32 bits")]
)
def test_forms_of_unknown_meaning_are_refused(between, scale, cause, tmp_path):
    nodes = [
        node("AscendQuant", ["x"], ["q"], scale=2.0, offset=7.0),
        node("Transpose", ["q"], ["t"]),
        node("MatMul", ["t" if between else "q", "w"], ["sums"]),
        node("AscendDequant", ["sums", "s"], ["y"]),
    ]
    weights = {"w": np.ones((2, 2), np.int8), "s": np.uint64([scale])}
    with pytest.raises(UnsupportedError, match=cause):
        mspy.run(
            mspy.load(saved(tmp_path / "m.onnx", nodes, (2, 2), weights)), [np.eye(2, dtype=f32)]
        )


@pytest.mark.parametrize(
    ("form", "options", "products"),
    [
        ("QDQ", {"per_channel": True}, 4),
        ("QDQ", {"activation_type": UINT8}, 4),
        ("QDQ", {"extra_options": {"WeightSymmetric": False}}, 0),
        # With weights of 8 whole bits, onnxruntime's kernels saturate on some CPUs.
        ("QOperator", {"per_channel": True, "activation_type": UINT8, "reduce_range": True}, 4),
        ("dynamic", {"weight_type": UINT8}, 0),
    ],
)
def test_a_quantised_model_is_prepared(form, options, products, tmp_path, monkeypatch):
    rng, shape = np.random.default_rng(0), (2, 3, 8, 8)
    sizes = {
        "w": (8, 3, 3, 3),
        "b": (8,),
        "v": (8, 8, 1, 1),
        "g": (16, 8),
        "c": (16,),
        "m": (16, 9),
    }
    weights = {name: rng.uniform(-0.4, 0.5, size).astype(f32) for name, size in sizes.items()}
    nodes = [
        node("Conv", ["x", "w", "b"], ["conv"], pads=[1] * 4),
        node("Relu", ["conv"], ["relu"]),
        node("MaxPool", ["relu"], ["pool"], kernel_shape=[2, 2]),
        node("Conv", ["pool", "v"], ["mixed"]),
        node("Add", ["mixed", "pool"], ["sum"]),
        node("GlobalAveragePool", ["sum"], ["mean"]),
        node("Flatten", ["mean"], ["flat"]),
        node("Gemm", ["flat", "g", "c"], ["dense"], transB=1),
        node("MatMul", ["dense", "m"], ["y"]),
    ]
    floats, path = saved(tmp_path / "f.onnx", nodes, shape, weights, (2, 9)), tmp_path / "q.onnx"
    samples = [{"x": rng.standard_normal(shape, f32)} for _ in range(3)]

    class Reader(quantization.CalibrationDataReader):
        left = iter(samples)

        def get_next(self):
            return next(self.left, None)

    if form == "dynamic":
        quantization.quantize_dynamic(floats, path, **options)
    else:
        quantization.quantize_static(
            floats, path, Reader(), quantization.QuantFormat[form], **options
        )
    report = mspy.prepare(path, tmp_path / "ready", samples)
    assert not report.refusals and not report.aicpu and report.difference.equal
    written = mspy.load(tmp_path / "ready/model.onnx")
    assert sum(each.op_type == "AscendDequant" for each in written.nodes) == products
    assert ("int8_to_float" in {change.rule for change in report.changes}) == (not products)
    for sample in samples:
        ours, (theirs,) = mspy.run(written, sample)["y"], oracle(onnx.load(path), sample)
        assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)
    assert mspy.check(written, samples, reference=floats).passed
    if products:  # The room that the comparison gives does not hide a wrong scale.
        monkeypatch.setattr(ascend_int8, "packed_scales", lambda s: packed_scales(s * 1.1))
        assert not mspy.prepare(path, tmp_path / "wrong", samples).difference.equal


def test_a_dead_channel_and_a_bias_past_int32(tmp_path):
    w, x = np.full((3, 64), 127, np.int8), np.ones((2, 64), f32)
    w[0] = 0
    nodes = [
        node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        node("DequantizeLinear", ["q", "s", "z"], ["d"]),
        node("DequantizeLinear", ["w", "scales"], ["v"], axis=0),
        node("Gemm", ["d", "v", "b"], ["y"], transB=1),
    ]
    fixed = {"s": np.array(0.25, f32), "z": np.array(0, np.int8), "w": w, "b": f32([1, 2, 900])}
    for scales in [1, 1e-3, 2e-3], [1e-7] * 3:
        stored = f32(scales if scales[0] == 1 else scales[0])
        path = saved(tmp_path / "m.onnx", nodes, x.shape, fixed | {"scales": np.array(stored)})
        assert not mspy.prepare(path, tmp_path / "ready", [x * 16]).repairs
        y = mspy.compile(mspy.load(tmp_path / "ready/model.onnx")).run([x * 16])["y"]
        np.testing.assert_allclose(y, 16 * x @ w.T * scales + fixed["b"], rtol=3e-3)
