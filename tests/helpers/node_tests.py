"""Running the node tests that the `onnx` package ships."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from mspy import onnx_backend
from mspy.ir import TensorType, dims


def collect():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_matches(result, expected, case):
    if expected is None:
        assert result is None
    elif isinstance(expected, list):
        for pair in zip(result, expected, strict=True):
            assert_matches(*pair, case)
    elif (expected := np.asarray(plain(expected))).dtype.kind in "OSU":
        assert result.astype(str).tolist() == expected.astype(str).tolist()
    else:
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        # As ONNX's own runner has it: bfloat16 gets two ulps.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        wide = complex if expected.dtype.kind == "c" else float
        np.testing.assert_allclose(result.astype(wide), expected.astype(wide), rtol, case.atol)


def check(case):
    """Raise unless the outputs are right, and the inferred types agree with them."""
    model = onnx_backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        results = model.run([plain(x) for x in inputs])
        assert_matches(list(results), list(outputs), case)
        for value, result in zip(model.graph.outputs, results, strict=True):
            if isinstance(value.type, TensorType) and value.type.ranked:
                assert (value.dtype, value.rank) == (result.dtype, result.ndim)
                assert not any(map(dims.known_unequal, value.shape, result.shape))
