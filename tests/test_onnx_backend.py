import re

import numpy as np
import onnx
import pytest
from helpers import node_tests

import mspy
from mspy.primitives.foreign import without_fallback

# The cases that mspy is known to fail, by what their names match, each with its reason.
KNOWN_FAILURES = {
    "bernoulli": "they expect the draws of NumPy's global generator",
    "small_log_probability.*_expanded": "spelled out, log(1 + tiny) is 0 in the model's own dtype",
    "attention_4d_causal_fp16_expanded": "it expects sums that round to float16 at each step",
    "dilations_large_count_include_pad_is_1_ceil_mode_is_True": "onnxruntime disagrees with it too",
    "scan_sum": "the `onnx` package cannot run opset 8's Scan",
}


def passes(case):
    try:
        node_tests.check(case)
    except (AssertionError, mspy.Error):
        return False
    return True


@pytest.mark.filterwarnings("ignore")
def test_node_tests():
    cases = node_tests.collect()
    with without_fallback():
        rest = [case for case in cases if not passes(case)]
    failed = [case.name for case in rest if not passes(case)]
    native, passed = len(cases) - len(rest), len(cases) - len(failed)
    print(f"{passed} of {len(cases)} pass, {native} without the onnx package")
    assert native >= 0.7 * len(cases) and passed >= 0.97 * len(cases)
    if onnx.__version__.startswith("1.24."):  # Other releases bring other cases.
        assert not [name for name in failed if not re.search("|".join(KNOWN_FAILURES), name)]


def test_run_node():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    outputs = mspy.onnx_backend.run_node(node, [np.float32([1, 5]), np.float32(2)])
    assert outputs[0].tolist() == outputs["y"].tolist() == [1, 2]


def test_only_the_cpu_is_supported():
    assert mspy.onnx_backend.supports_device("CPU")
    with pytest.raises(mspy.Error, match="CUDA"):
        mspy.onnx_backend.prepare(onnx.ModelProto(), "CUDA")
