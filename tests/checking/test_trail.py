"""A search's trials start where they first differ, and stop once they are lost."""

import numpy as np
import pytest
from helpers.onnx_text import parse, read

from mspy.ascend import Compiler, Target
from mspy.checking.trail import Trail
from mspy.emulator.execution import Execution

LENGTH = 40
X = np.random.default_rng(0).standard_normal((4, 64)).astype("f")


@pytest.mark.parametrize("scale", [1, 1e6])
def test_a_run_resumes_before_the_first_change_and_gives_the_same_bits(scale, monkeypatch):
    body = " ".join(f"[n{k}] v{k + 1} = Softmax(v{k})" for k in range(LENGTH))
    compiler = Compiler(read(parse(f"g (float[4,64] v0) => (v{LENGTH}) {{ {body} }}")))
    trail, inputs, firsts, perform = Trail(), [X * np.float32(scale)], [], Execution.perform
    starts = []
    monkeypatch.setattr(
        Execution, "perform", lambda *given: starts.append(given[1].start) or perform(*given)
    )
    for kept in 38, 36, 30, 31, 14, 1:
        program = compiler.compile(Target.of("Ascend310P3", keep_dtype=[f"n{kept}"]), "greedy")
        starts.clear()
        (y,), met_limits = trail.run(program, inputs, counting=True)
        firsts.append(starts[0])
        assert np.array_equal(y, *program.run(inputs).values())
        assert met_limits == (scale > 1)  # Only the first step overflows.
    assert firsts == [0, 0, 30, 30, 12, 0]
