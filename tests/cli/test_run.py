import json

import numpy as np
import onnx
import pytest
from helpers.onnx_text import parse

from mspy.cli import execute

X, IDS = np.float32([[1, 2], [3, 4], [5, 6]]), np.int64([2, 0])


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "my modèl.ONNX"
    onnx.save(
        parse(
            "g (float[n,2] x, int64[k] ids) => (float[k,2] file) { [pick] file = Gather(x, ids) }"
        ),
        path,
        "protobuf",
    )
    return path


def run(model, *arrays, **named):
    np.savez(model.parent / "in.npz", *arrays, **named)
    status = execute(
        [
            "run",
            str(model),
            "--inputs",
            str(model.parent / "in.npz"),
            "--outputs",
            str(model.parent / "out.npz"),
        ]
    )
    return status, model.parent / "out.npz"


@pytest.mark.parametrize(
    ("x", "ids"),
    [
        (X, IDS),
        (X.astype("f8"), IDS.astype("i4")),
        (np.asfortranarray(X), IDS),
        (X.astype(">f4"), IDS.astype(">i8")),
    ],
)
def test_inputs_as_people_save_them(model, x, ids):
    for status, output in run(model, ids=ids, x=x), run(model, x, ids):
        with np.load(output) as saved:
            assert (status, saved["file"].dtype, saved["file"].tolist()) == (
                0,
                "f4",
                [[5, 6], [1, 2]],
            )


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"x": X}, "`ids` is missing"),
        ({"x": X, "idz": IDS}, "did you mean `ids`"),
        ({"x": X.T, "ids": IDS}, "shape [2, 3], but the model wants float32[n, 2]"),
        ({"x": X, "ids": X[0]}, "is float32, but the model wants int64"),
        ({"x": X.astype("f8") * 1e300, "ids": IDS}, "values that float32 cannot"),
        ({"x": X, "ids": IDS + 1}, "`pick` (Gather): index 3"),
        ({"x": np.array([{}], object), "ids": IDS}, "cannot read the arrays"),
    ],
)
def test_bad_inputs_give_exit_2_a_cause_a_mend_and_no_output(model, capsys, inputs, cause):
    status, output = run(model, **inputs)
    error = capsys.readouterr().err
    assert (status, output.exists()) == (2, False)
    assert cause in error and "hint:" in error


def test_the_output_never_replaces_an_input(model, capsys):
    before = model.read_bytes()
    assert execute(["run", str(model), "--outputs", str(model)]) == 2
    assert "overwrite" in capsys.readouterr().err and model.read_bytes() == before


def test_inspect_as_json_with_either_spelling_of_an_option(model, capsys):
    for option in "--input_shape", "--input-shape":
        assert execute(["inspect", str(model), "--json", option, "ids:5"]) == 0
        summary = json.loads(capsys.readouterr().out)
        assert summary["operators"] == {"Gather": 1}
        assert [entry["shape"] for entry in summary["inputs"] + summary["outputs"]] == [
            ["n", 2],
            [5],
            [5, 2],
        ]


def test_names_cannot_steer_the_terminal(model, capsys):
    proto = onnx.load(model, "protobuf")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "\x1b]0;title\x07"
    onnx.save(proto, model, "protobuf")
    assert execute(["inspect", str(model), "--nodes"]) == 0
    assert run(model, wrong=X)[0] == 2
    printed = "".join(capsys.readouterr())
    assert "\x1b" not in printed and "\\x1b]0;title" in printed


def test_errors_are_json_too(tmp_path, capsys):
    assert execute(["inspect", str(tmp_path / "absent.onnx"), "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["error"]["code"] == "bad-file"
