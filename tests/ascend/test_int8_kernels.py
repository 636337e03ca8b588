"""How CANN's quantisers fuse with a product, what they cost, and what `check` sees of them."""

import numpy as np
import pytest
from helpers.ascend import graph_of, op

import mspy
from mspy.ir import TensorType
from mspy.primitives.nn import ascend_int8 as int8

f16, f32 = np.float16, np.float32


def layer(x, seed, channels=40, taps=3, factor=1e-4, quantised=False):
    random = np.random.default_rng(seed)
    weight = random.integers(-127, 128, (channels, x.shape[1], taps, taps), np.int8)
    q = x if quantised else op("AscendQuant", x, scale=20.0, offset=-128.0)
    bias = random.integers(-9999, 9999, channels, np.int32)
    sums = op("AscendConv", q, weight, bias, offset=-128, pads=(taps // 2,) * 4)
    return op("AscendDequant", sums, int8.packed_scales(random.uniform(1, 2, channels) * factor))


def residual(x):
    q = op("AscendQuant", op("ReLU", layer(x, 0)), scale=20.0, offset=-128.0)
    skipped = op("AscendAntiQuant", q, scale=0.05, offset=-128.0)
    y = layer(op("ReLU", layer(q, 1, quantised=True)), 2)
    return layer(op("ReLU", op("Add", y, skipped)), 3, 5, 1)


def products(program):
    labels = (cost.operators.replace("Ascend", "") for cost in program.summary.costs)
    return [label for label in labels if "Conv2D" in label]


def test_a_product_takes_in_all_up_to_the_next_quantiser():
    program = mspy.compile(graph_of(residual, x=(2, 3, 9, 9)))
    first, second, third, _ = products(program)
    assert first == second == "Conv2D+Dequant+ReLU+Quant"
    assert third == "Conv2D+AntiQuant+Dequant+Add+ReLU+Quant"
    assert len(program.summary.conversions) == 2  # The image in, and the result out.
    shares = program.summary.forecast_by_node()
    assert sum(shares.values()) == pytest.approx(program.summary.forecast_us)


@pytest.mark.parametrize("chip", ["310", "310B4", "310P3", "910A", "910B2"])
def test_neither_layouts_nor_fusion_nor_watching_change_a_bit(chip):
    graph = graph_of(residual, x=(2, 3, 9, 9))
    x = np.random.default_rng(0).uniform(0, 4, (2, 3, 9, 9)).astype(f32)
    program = mspy.compile(graph, chip)
    (y,) = program.run([x]).values()
    (plain,) = mspy.compile(graph, chip, layout="greedy", fuse=False).run([x]).values()
    executable, arrays = program.bind([x])
    (watched,) = executable.observe(arrays, lambda seen: None)
    assert not program.summary.aicpu and y.tobytes() == plain.tobytes() == watched.tobytes()


@pytest.mark.parametrize("chip", ["310P3", "910B2"])
@pytest.mark.parametrize(("scale", "offset"), [(41.3, -128), (1e-3, 7), (900.0, 0), (3.0, 0.5)])
def test_every_float16_is_quantised_as_its_steps_say(chip, scale, offset):
    x = np.arange(2**16, dtype=np.uint16).view(f16)
    kind = TensorType(x.dtype, x.shape)
    graph = graph_of(lambda x: op("AscendQuant", x, scale=scale, offset=float(offset)), x=kind)
    with np.errstate(all="ignore"):
        scaled = x * f16(scale)
        scaled = np.nan_to_num(scaled) if chip == "310P3" else scaled
        expected = np.nan_to_num(np.clip(np.rint(scaled + f16(offset)), -128, 127))
    (q,) = mspy.compile(graph, chip).run([x]).values()
    np.testing.assert_array_equal(q, expected)


def test_a_dense_layer_has_one_bias_for_its_offset_and_its_own():
    random = np.random.default_rng(0)
    weight, bias = random.integers(-127, 128, (48, 40), np.int8), np.arange(40, dtype=np.int32)

    def dense(x):
        sums = op("AscendMatMul", op("AscendQuant", x, scale=9.0, offset=5.0), weight, offset=5)
        return op("AscendDequant", op("Add", sums, bias), int8.packed_scales(f32([1e-3])), axis=-1)

    costs = mspy.compile(graph_of(dense, x=(2, 16, 48))).summary.costs
    assert any(cost.operators.startswith("BatchMatMul+AscendDequant") for cost in costs)


def test_a_deep_int8_convolution_is_bound_at_half_of_float16s_time():
    def costliest(function):
        costs = mspy.compile(graph_of(function, x=(8, 256, 14, 14))).summary.costs
        return max(cost.estimated_us for cost in costs if cost.bound == "cube")

    floats = costliest(lambda x: op("Conv", x, np.ones((256, 256, 3, 3), f32), pads=(1,) * 4))
    assert costliest(lambda x: layer(x, 0, 256)) == pytest.approx(floats / 2)


@pytest.mark.parametrize(("chip", "is_free"), [("310P3", True), ("310", False)])
def test_a_quantiser_that_atc_merges_with_a_dequantiser_is_free(chip, is_free):
    def shallow(x):
        y = op("ReLU", layer(x, 0, 256, 1))
        return layer(y, 1, 16, 1)

    costs = mspy.compile(graph_of(shallow, x=(8, 32, 28, 28)), chip).summary.costs
    first = next(cost for cost in costs if "Conv2D" in cost.operators)
    assert (first.bound != "vector") == is_free


@pytest.mark.parametrize(
    ("function", "size", "culprit"),
    [
        (lambda x: layer(x, 0, factor=9.0), 4.0, "AscendDequant"),
        (
            lambda x: op("AscendAntiQuant", op("AscendQuant", x, scale=1e-4), scale=1.0),
            9e5,
            "Quant",
        ),
    ],
)
def test_check_finds_an_overflow_within_a_quantiser(function, size, culprit):
    x = np.random.default_rng(0).uniform(0, size, (1, 3, 6, 6)).astype(f32)
    report = mspy.check(graph_of(function, x=x.shape), [x])
    assert not report.passed and report.overflows[0].operator.endswith(culprit)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_a_fused_cast_to_integers_and_back_truncates_and_saturates(dtype):
    x = f32([-0.0, -0.4, 0.9, -1.5, 127.9, -128.9, 255.5, 3e9, -3e9, np.inf, np.nan, 2**23 + 1])
    limits = np.iinfo(dtype)
    expected = np.clip(np.trunc(np.nan_to_num(x)), f32(limits.min), f32(limits.max)) + 0
    graph = graph_of(lambda x: op("Cast", op("Cast", x, to=np.dtype(dtype)), to=x.dtype), x=x.shape)
    (y,) = mspy.compile(graph, "910B2", precision_mode="force_fp32").run([x]).values()
    assert y.tobytes() == expected.tobytes()
