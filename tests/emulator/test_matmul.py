import itertools

import numpy as np
import pytest
from helpers import cube
from helpers.cube import port

from mspy.ir.dtypes import dtype_named
from mspy.support.errors import FileError

TRANSPOSES = list(itertools.product((False, True), repeat=2))
DTYPES = [
    ("float16", "float16"),
    ("float16", "float32"),
    ("bfloat16", "bfloat16"),
    ("float32", "float32"),
    ("int8", "int32"),
    ("uint8", "int32"),
    ("int32", "int32"),
]


def describe(m, k, n, transposes=(False, False), dtypes=DTYPES[1], format="NZ", batches=((), ())):
    a = (*batches[0], *((k, m) if transposes[0] else (m, k)))
    b = (*batches[1], *((n, k) if transposes[1] else (k, n)))
    y = (*np.broadcast_shapes(*batches), m, n)
    return cube.matmul(
        port(a, dtypes[0], format),
        port(b, dtypes[0], format),
        port(y, dtypes[1], format),
        transposes=transposes,
        bias=dtypes[1],
    )


def assert_matches_numpy(description):
    a, b, bias = arrays = cube.small_integers(description)
    a = a.mT if description["attrs"]["transpose_x1"] else a
    b = b.mT if description["attrs"]["transpose_x2"] else b
    expected = (a @ b + bias).astype(dtype_named(description["outputs"][0]["dtype"]))
    assert np.array_equal(cube.run(description, arrays), expected)


@pytest.mark.parametrize("format", ["NZ", "DefaultFormat"])
@pytest.mark.parametrize("dtypes", DTYPES, ids="-".join)
@pytest.mark.parametrize("transposes", TRANSPOSES)
def test_every_dtype_layout_and_transposition(transposes, dtypes, format):
    assert_matches_numpy(describe(37, 51, 70, transposes, dtypes, format))


@pytest.mark.parametrize("format", ["NZ", "DefaultFormat"])
@pytest.mark.parametrize(
    "size",
    [
        *((1, 1, 1), (1, 700, 200), (2, 3, 5), (16, 16, 16), (600, 20, 17), (13, 610, 150)),
        *((7, 0, 9), (15, 1200, 24), (3, 2100, 70)),
    ],
    ids=str,
)
def test_sizes_around_tiles_blocks_and_chunks(size, format):
    for transposes in TRANSPOSES:
        assert_matches_numpy(describe(*size, transposes, format=format))


@pytest.mark.parametrize("format", ["NZ", "DefaultFormat"])
@pytest.mark.parametrize(
    "batches",
    [((5,), ()), ((), (3,)), ((2, 3), (2, 3)), ((2, 1), (3,)), ((2, 1, 3), (1, 4, 1)), ((0,), ())],
    ids=str,
)
def test_batches_broadcast(batches, format):
    for m, transposes in [(1, (False, False)), (16, (False, True)), (19, (True, False))]:
        assert_matches_numpy(describe(m, 21, 35, transposes, format=format, batches=batches))


@pytest.mark.parametrize("m", [1, 2, 50])
def test_float16_products_are_summed_in_float32_in_order_of_k(m):
    description = describe(m, 900, 130)
    a, b, bias = arrays = cube.normals(description)
    expected = np.zeros((m, 130), np.float32)
    for k in range(900):
        expected += np.outer(a[:, k].astype(np.float32), b[k])
    result = cube.run(description, arrays)
    assert np.array_equal(result, expected + bias)


@pytest.mark.parametrize(("dtypes", "rounding"), [(DTYPES[2], 2**-8), (DTYPES[3], 0)])
def test_inexact_products_are_fused_on_every_instruction_set(dtypes, rounding):
    description = describe(23, 300, 40, dtypes=dtypes)
    arrays = cube.normals(description)
    a, b, bias = (array.astype(np.float64) for array in arrays)
    result = cube.run(description, arrays).astype(np.float64)
    np.testing.assert_allclose(result, a @ b + bias, rtol=rounding, atol=1e-4)


def test_hf32_rounds_operands_to_eleven_mantissa_bits_but_not_the_bias():
    description = describe(4, 1, 1, dtypes=DTYPES[3])
    a = 1 + np.array([[2**-12], [3 * 2**-12], [2**-11], [2**-12 + 2**-20]])
    result = cube.run(description, [a, np.ones((1, 1)), np.array([2**-20 - 1])], hf32=True)
    assert (result.ravel() - 2**-20).tolist() == [0, 2**-10, 2**-11, 2**-11]


@pytest.mark.parametrize(("dtype", "low"), [("uint8", 250), ("int8", -128)])
def test_long_sums_of_the_largest_bytes_are_exact(dtype, low):
    description = describe(9, 3000, 70, dtypes=(dtype, "int32"))
    random = np.random.default_rng(0)
    a, b, bias = (random.integers(low, low + 6, item["shape"]) for item in description["inputs"])
    assert np.array_equal(cube.run(description, [a, b, bias]), a @ b + bias)


@pytest.mark.parametrize("panels", [1, 2, 3, 4])
def test_every_shape_of_tile(panels):
    for m in range(1, 10):
        for rows in (m, 2 * m):  # The first tile also packs, and so is code of its own.
            assert_matches_numpy(describe(rows, 23, 16 * panels))


def test_int32_sums_wrap():
    description = describe(1, 2, 1, dtypes=DTYPES[-1], format="DefaultFormat")
    arrays = [np.array([[2**30, 2**30]]), np.array([[1], [1]]), np.array([5])]
    assert cube.run(description, arrays).item() == 5 - 2**31


@pytest.mark.parametrize(("overflow", "expected"), [("saturate", 65504), ("ieee", np.inf)])
def test_only_the_finished_sum_can_overflow(overflow, expected):
    description = describe(2, 2, 1, dtypes=DTYPES[0])
    arrays = [np.array([[300, -300], [300, 300]]), np.full((2, 1), 300), np.array([1])]
    assert cube.run(description, arrays, overflow=overflow).ravel().tolist() == [1, expected]


def test_overflows_are_counted_without_the_padding():
    description = describe(3, 2, 5, dtypes=DTYPES[0])
    executable, _ = cube.executable_for(description, overflow="saturate")
    (kernel,) = executable.kernels.values()
    arrays = [np.array([[300, 300], [1, 1], [0, 0]]), np.full((2, 5), 300), np.zeros(5)]
    seen = []
    executable.observe(list(map(cube.poisoned, arrays, kernel.inputs)), seen.append)
    assert [tuple(counts) for counts in seen[0].counts] == [(5, 0, 0, 180000)]


@pytest.mark.parametrize("format", ["NZ", "DefaultFormat"])
def test_a_fused_epilogue_rounds_after_each_operator(format):
    product = describe(70, 300, 90, dtypes=DTYPES[0], format=format, batches=((3,), ()))
    (y,) = product["outputs"]
    names = ["a", "b", "bias", "skip"]
    group = {
        "inputs": [p | {"name": n} for p, n in zip([*product["inputs"], y], names, strict=True)],
        "nodes": [
            product | {"name": "product", "inputs": names[:3]},
            {"op": "Add", "name": "sum", "inputs": ["product", "skip"], "outputs": [y]},
            {"op": "ReLU", "name": "relu", "inputs": ["sum"], "outputs": [y]},
        ],
        "outputs": ["product", "relu"],
    }
    arrays = cube.normals(group)
    alone = cube.run(product, arrays[:3])
    first, last = cube.run(group, arrays)
    assert np.array_equal(first, alone)
    assert np.array_equal(last, np.maximum(alone + arrays[3], 0))


@pytest.mark.parametrize(
    ("position", "edit", "message"),
    [
        (1, port((9, 5)), "3 x 4 times 9 x 5"),
        (1, port((4, 5), "float32"), "cannot multiply float16 by float32"),
        (1, port((2, 4, 5)), "do not broadcast"),
        (0, port((3, 4), format="NC1HWC0"), "should hold matrices"),
        (2, port((4,), "float32", "DefaultFormat"), "vector of 5"),
        (2, port((5,), "int8", "DefaultFormat"), "bias cannot be int8"),
    ],
)
def test_a_kernel_that_contradicts_itself_is_refused(position, edit, message):
    description = describe(3, 4, 5)
    description["inputs"][position] = edit
    with pytest.raises(FileError, match=message):
        cube.executable_for(description)[0].prepare()
