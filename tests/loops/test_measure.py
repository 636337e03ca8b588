"""Ranges and gaps, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest

from mspy import loops

SIZES = [1, 31, 32, 1025, 70_001]
DTYPES = ["f2", "f4", "f8", ml_dtypes.bfloat16, "i1", "i8", "?"]


def gap(actual, expected):
    a, b = (np.asarray(x, "f8").ravel() for x in (actual, expected))
    finite = np.isfinite(a) & np.isfinite(b)
    strays = ~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))
    a, b = a[finite], b[finite]
    return pytest.approx((a @ a, b @ b, (a - b) @ (a - b), strays.sum()), rel=1e-5, abs=0)


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", SIZES)
def test_ranges_and_gaps_of_any_real_array(dtype, size):
    actual, expected, ideal = (np.random.default_rng(size).normal(0, 20, (3, size))).astype(dtype)
    ends = float(expected.min()), float(expected.max())
    held = np.abs(expected.astype("f8")) <= 25
    for view in expected, misaligned(expected), np.repeat(expected, 2)[::2]:
        assert loops.value_range(view) == ends
        assert loops.gaps(actual, view, ideal, 25) == (
            *ends,
            gap(actual, expected),
            gap(actual[held], expected[held]),
            gap(actual, ideal),
        )


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_squares_may_leave_the_range_of_float32(scale):
    actual, expected = (np.random.default_rng(0).normal(size=(2, 5000)) * scale).astype("f")
    assert loops.gaps(actual, expected)[2] == gap(actual, expected)


@pytest.mark.parametrize("at", [0, 40, 20_000, 70_000])
def test_values_that_are_not_finite_are_counted_where_they_disagree(at):
    ones = np.ones(70_001, "f")
    for ours in 1, np.inf, np.nan:
        for theirs in np.inf, -np.inf, np.nan:
            actual, expected = ones * 2, ones.copy()
            actual[at], expected[at] = ours, theirs
            low, high, whole, held, _ = loops.gaps(actual, expected, limit=9)
            assert np.array_equal([low, high], [expected.min(), expected.max()], equal_nan=True)
            assert whole == gap(actual, expected) and held == (280_000, 70_000, 70_000, 0)


def test_no_figure_depends_on_threads_or_the_instruction_set(monkeypatch):
    arrays, found = np.random.default_rng(0).normal(size=(3, 300_000)).astype("f"), set()
    for isa in loops.instruction_sets():
        monkeypatch.setenv("MSPY_ISA", isa)
        for threads in 1, 3:
            with loops.limited_threads(threads):
                found.add(loops.gaps(*arrays))
    assert len(found) == 1


def test_the_range_of_a_large_view():
    x = np.random.default_rng(0).normal(size=(30, 40, 50)).astype("f")
    for view in x.transpose(1, 2, 0), x[::-1], np.broadcast_to(x[0], (99, 40, 50)):
        assert loops.value_range(view) == (view.min(), view.max())


def test_empty_arrays_and_those_that_do_not_pair():
    assert loops.value_range(np.zeros((0, 3), "f")) == (0, 0)
    with pytest.raises(ValueError, match="do not pair"):
        loops.gaps(np.zeros(3), np.zeros(4))
