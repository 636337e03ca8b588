import json

import numpy as np
import onnx
import pytest

from mspy.cli import execute

MODEL = """
<ir_version: 9, opset_import: ["": 17]>
square (float[N, 3] x) => (float[N, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
    [two] two = Constant <value = float {2}> ()
    [dense] h = MatMul(x, w)
    [same] g = Identity(h)
    [power] p = Pow(g, two)
    [root] y = Sqrt(p)
}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")
    np.savez("in.npz", x=np.full((1, 3), 100, np.float32))

    def run(line, status=0):
        assert execute(line.split()) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


def emulated(run, options=""):
    run(f"compile m.onnx -o out --input_shape x:1,3 {options}")
    run("run out --inputs in.npz --outputs y.npz")
    return np.load("y.npz")["y"].tolist()


def test_the_json_has_the_documented_keys(run):
    report = json.loads(run("compile m.onnx -o out --input-shape x:4,3 --soc-version 910A --json"))
    assert report["soc_version"] == "Ascend910A"
    assert report["kernels"] == len(report["launches"])
    assert report["transdata_bytes"] == sum(each["nbytes"] for each in report["transdata"]) > 0
    assert report["aicpu"] == []
    assert report["peak_memory_bytes"] > 0 and report["estimated_us"] > 0
    low, high = report["forecast_interval_us"]
    assert report["estimated_us"] <= low < report["forecast_us"] < high
    assert report["forecast_us"] == pytest.approx(sum(x["forecast_us"] for x in report["launches"]))
    assert report["forecast_extrapolated"]


@pytest.mark.parametrize(("chip", "extrapolated"), [("310P3", False), ("910B2", True)])
def test_the_text_says_where_the_forecast_is_extrapolated(run, chip, extrapolated):
    text = run(f"compile m.onnx -o out --input_shape x:4,3 --soc_version {chip}")
    [line] = [line for line in text.splitlines() if "forecast" in line]
    assert "likely" in line and ("extrapolated" in line) == extrapolated


def test_the_text_names_kernels_and_the_causes_of_transdata(run):
    text = run("compile m.onnx -o out --dynamic_batch_size 1,8")
    for words in "a lower bound", "MatMul+Square", "`dense` (MatMul) reads", '"x:8,3"':
        assert words in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_keep_dtype_files_may_be_untidy_and_name_removed_nodes(run, tmp_path, encoding):
    assert emulated(run) == [[255.875, 255.875]]
    (tmp_path / "keep").write_bytes(" power \r\n\r\nroot\r\nsame\r\ntwo".encode(encoding))
    assert emulated(run, "--keep_dtype keep") == [[900, 1200]]


def test_a_mixlist_file_is_read(run, tmp_path):
    assert emulated(run, "--precision_mode_v2 mixed_float16") == [[255.875, 255.875]]
    (tmp_path / "mix").write_text('{"black-list": {"to-add": ["Pow", "Square"]}}', "utf-16")
    options = "--precision_mode allow_mix_precision --modify_mixlist mix"
    assert emulated(run, options) == [[900, 1200]]


def test_singleop_lists_each_distinct_operator(run, tmp_path):
    run("compile m.onnx -o out --input_shape x:1,3 --singleop ops.json")
    entries = json.loads((tmp_path / "ops.json").read_text())
    assert {entry["op"] for entry in entries} == {"Cast", "TransData", "MatMulV2", "Square", "Sqrt"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "open dims"),
        ("--input_shape x:1,3 --soc_version Ascend999", "not a chip"),
        ("--input_shape x:1,3 --keep_dtype missing", "cannot read the keep_dtype file"),
        ("--input_shape x:1,3 --modify_mixlist m.onnx", "mixlist file"),
        ("--precision_mode force_fp16 --precision_mode_v2 fp16", "exclude each other"),
        ("--dynamic_batch_size 1,x", "not a positive size"),
        ("--input_shape x:1,3 --singleop m.onnx", "would overwrite"),
        ("--input_shape x:1,3 -o .", "did not write"),
    ],
)
def test_bad_usage_writes_nothing(run, tmp_path, options, words):
    assert words in run(f"compile m.onnx -o out {options}", status=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npz", "m.onnx"]
