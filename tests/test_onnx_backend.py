import numpy as np
import onnx
import pytest
from helpers import node_tests

import mspy

# For the onnx that the `test` extra pins. New cases would hide a loss among the old ones.
CASES, PASSING, NATIVE = 2228, 2201, 1821


def test_node_tests():
    native, through_onnx, failed = node_tests.outcomes()
    assert [name for name in failed if not node_tests.known_failure(name)] == []
    assert len(native) + len(through_onnx) >= PASSING and len(native) >= NATIVE
    count = len(native) + len(through_onnx) + len(failed)
    assert count == CASES, f"onnx {onnx.__version__} has other cases: set the thresholds for it"


def test_run_node():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    outputs = mspy.onnx_backend.run_node(node, [np.float32([1, 5]), np.float32(2)])
    assert outputs[0].tolist() == outputs["y"].tolist() == [1, 2]


def test_only_the_cpu_is_supported():
    assert mspy.onnx_backend.supports_device("CPU")
    with pytest.raises(mspy.Error, match="CUDA"):
        mspy.onnx_backend.prepare(onnx.ModelProto(), "CUDA")
