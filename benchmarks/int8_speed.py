"""ResNet-50 in int8: the emulator's time beside its peers', and the forecast beside float16's.

The peers run $MSPY_CORPUS/field/resnet50_qdq.onnx. The emulator runs what `prepare` makes of it,
and the file as it is. Needs the dependency group `benchmarks`.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from harness import corpus, machine, print_table
from onnx import numpy_helper, parser
from peers import THREADS, VERSIONS, in_turns, peer_calls

import mspy
from mspy.ascend import Compiler, Target
from mspy.emulator import instruction_sets
from mspy.frontend.vmap.rebatch import free_batch

BATCH = 64
EXTREMES = """
<ir_version: 8, opset_import: ["": 17]>
extremes (float[1, 64, 8, 8] x) => (float[1, 64, 8, 8] y)
<float one = {1}, int8 low = {-128}, int8 zero = {0}>
{
    q = QuantizeLinear(x, one, low)
    left = DequantizeLinear(q, one, low)
    right = DequantizeLinear(w, one, zero)
    y = Conv(left, right)
}
"""


def sums_of_extremes(folder):
    """What each peer makes of 64 products of 255 and 127, over their true sum."""
    model = parser.parse_model(EXTREMES)
    model.graph.initializer.append(numpy_helper.from_array(np.full((64, 64, 1, 1), 127, "i1"), "w"))
    onnx.save(model, folder / "extremes.onnx")
    calls = peer_calls(folder / "extremes.onnx", {"x": np.full((1, 64, 8, 8), 255, np.float32)})
    return {name: call()[0].min() / (64 * 255 * 127) for name, call in calls.items()}


def forecast_us(graph):
    return Compiler(free_batch(graph, BATCH)).summary(Target.of()).forecast_us


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--rounds", type=int, default=4)
    rounds = options.parse_args().rounds
    path = corpus("field/resnet50_qdq.onnx")
    inputs = dict(np.load(corpus("field/resnet50_qdq.samples/000.npz")))
    with tempfile.TemporaryDirectory() as name:
        mspy.prepare(path, folder := Path(name, "ready"), [inputs])
        prepared = mspy.load(folder / "model.onnx")
        graphs = {"mspy, prepared": prepared, "mspy, as given": mspy.load(path)}
        calls = peer_calls(path, inputs)
        calls |= {key: partial(mspy.compile(g).run, inputs, THREADS) for key, g in graphs.items()}
        times = dict(zip(calls, in_turns(list(calls.values()), rounds, 0.4), strict=True))
        shares = sums_of_extremes(Path(name))
        int8_us, half_us = map(forecast_us, (prepared, mspy.load(corpus("field/resnet50.onnx"))))

    print(f"{machine()}, {instruction_sets()[0]}, {THREADS} threads; {VERSIONS}")
    notes = {key: "exact" if share == 1 else f"{share:.0%} of it" for key, share in shares.items()}
    print_table(
        ["", "ms", "Over OpenVINO", "A sum of the largest bytes"],
        (
            (key, f"{1e3 * seconds:.1f}", f"{seconds / times['OpenVINO']:.2f}", notes.get(key, ""))
            for key, seconds in times.items()
        ),
    )
    print(
        f"\nForecast on a 310P3 at batch {BATCH}: float16 {half_us / 1e3:.1f} ms, "
        f"int8 {int8_us / 1e3:.1f} ms, {half_us / int8_us:.2f} times as fast"
    )


if __name__ == "__main__":
    main()
