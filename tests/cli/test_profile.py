import numpy as np
import onnx
from helpers.onnx_text import parse

import mspy
from mspy.cli import execute


def test_the_profile_has_a_row_for_each_distinct_kernel(tmp_path, capsys):
    text = """g (float[32,32] x) => (float[32,32] y) {
        [square] t = MatMul(x, x) [cube] u = MatMul(t, x) [invert] d = Det(u) y = Mul(u, d)
    }"""
    onnx.save(parse(text), tmp_path / "model.onnx")
    program = mspy.compile(mspy.load(tmp_path / "model.onnx"))
    program.save(tmp_path / "out")
    np.savez(tmp_path / "in.npz", x=np.eye(32, dtype=np.float32))
    arguments = ["run", tmp_path / "out", "--inputs", tmp_path / "in.npz", "--profile"]
    assert execute(list(map(str, arguments))) == 0
    header, *lines = capsys.readouterr().out.partition("\n\n")[0].splitlines()
    rows = {line.split()[0]: line.split()[1:] for line in lines}
    assert header.split()[:6] == ["kernel", "launches", "ms", "share", "GFLOP/s", "GB/s"]
    assert (rows["MatMul"][0], rows["MatMul"][-1]) == ("2", "square")
    assert rows["AI"][-1] == "invert"
    assert (rows["all"][0], rows["all"][2]) == (str(program.summary.kernels), "100.0%")
