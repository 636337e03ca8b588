"""Accuracy of the functions of one argument, over every float16 and across the float32 range."""

import math

import ml_dtypes
import numpy as np
import pytest
from helpers.vector import assert_close, assert_same, random, run, saturated

HALVES = np.arange(2**16, dtype="uint16").view("float16")
FLOATS = np.concatenate(
    [
        np.arange(0, 2**32, 2**19 + 77, dtype="uint32").view("float32"),
        random([8192], "float32", scale=3),
        np.float32([0, -0.0, 1, -1, np.inf, -np.inf]),
    ]
)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(x, 0)


FUNCTIONS = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Erfc": np.vectorize(math.erfc),
    "Sigmoid": sigmoid,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "ACos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Reciprocal": np.reciprocal,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "SeLU": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "HSigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "HSwish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
}
# Their tails multiply the rounding of an exponent, so float32 is judged against values near 1.
GATED = {
    "GeLU": lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "FastGeLU": lambda x: x * sigmoid(1.702 * x),
    "Mish": lambda x: x * np.tanh(softplus(x)),
}
EXACT = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Sign": np.sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Square": np.square,
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU6": lambda x: np.clip(x, 0, 6),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("op", FUNCTIONS | GATED)
def test_within_one_ulp_for_every_float16(op):
    exact = (FUNCTIONS | GATED)[op](HALVES.astype("float64"))
    assert_close(run(op, [HALVES], HALVES, "ieee"), exact)


@pytest.mark.parametrize("op", FUNCTIONS | GATED)
def test_within_a_few_ulps_in_float32(op):
    exact = (FUNCTIONS | GATED)[op](FLOATS.astype("float64"))
    assert_close(run(op, [FLOATS], FLOATS, "ieee"), exact, ulps=4, floor=op in GATED)


@pytest.mark.parametrize("op", EXACT)
@pytest.mark.parametrize("x", [HALVES, FLOATS], ids=["float16", "float32"])
def test_exact_functions_follow_the_overflow_mode(op, x):
    assert_same(run(op, [x], x, "ieee"), EXACT[op](x))
    assert_same(run(op, [x], x), saturated(EXACT[op](x), x.dtype))


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16])
def test_narrowing_rounds_to_nearest_even(dtype):
    narrow = HALVES.view(dtype)
    low = narrow.astype("float32")
    ties = low + (np.roll(low, -1) - low) / 2
    x = np.concatenate(
        [FLOATS, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, low * 2)]
    )
    assert_same(run("Cast", [x], x.astype(dtype), "ieee"), x.astype(dtype))
    assert_same(run("Cast", [narrow], low, "ieee"), low)


@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        ("Exp", 12, 65504),
        ("Sqrt", -1, 0),
        ("Log", 0, -65504),
        ("Abs", np.inf, 65504),
        ("Exp", np.nan, 0),
    ],
)
def test_the_manuals_examples_of_saturation(op, x, y):
    assert run(op, [np.float16([x])], np.float16([y])) == y


def test_float32_can_stay_ieee_while_float16_saturates():
    assert run("Exp", [np.float32([99])], np.float32([0]), "saturate_half") == np.inf
    assert run("Exp", [np.float16([99])], np.float16([0]), "saturate_half") == 65504


@pytest.mark.parametrize(
    ("op", "oracle"),
    [("Pow", np.power), ("Atan2", np.arctan2), ("FloorMod", np.mod), ("TruncateMod", np.fmod)],
)
def test_functions_of_two_arguments_with_their_special_cases(op, oracle):
    edges = np.float32([0, 1, 2, 3, 5, 0.5, 0.3, 7.7, 1e-30, 1e30, 1000, np.inf, np.nan])
    values = np.concatenate([edges, -edges, random([40], "float32", scale=4)])
    x, y = values[:, None], values
    exact = oracle(x.astype("float64"), y.astype("float64"))
    assert_close(run(op, [x, y], exact.astype("float32"), "ieee"), exact)


def test_exp_and_log_take_a_base_a_scale_and_a_shift():
    x, attrs = abs(random([99])), {"base": 2.0, "scale": 3.0, "shift": 0.5}
    inner = x.astype("float64") * 3 + 0.5
    assert_close(run("Exp", [x], x, **attrs), 2**inner)
    assert_close(run("Log", [x], x, **attrs), np.log2(inner))


def test_a_cast_to_int64_truncates_and_saturates():
    edge = np.float32(2**63)
    x = np.concatenate([FLOATS, [edge, -edge, np.nextafter(edge, np.float32(0))]])
    finite = np.nan_to_num(x).tolist()
    expected = np.int64([min(max(int(value), -(2**63)), 2**63 - 1) for value in finite])
    assert_same(run("Cast", [x], expected), expected)
