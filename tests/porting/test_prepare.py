"""The folder that `prepare` writes, held to onnxruntime's run of the model as given."""

import json

import numpy as np
import onnx
import pytest
from helpers.atc_script import handed_to_atc
from helpers.onnx_text import oracle, parse, read

import mspy
from mspy.cli import execute
from mspy.support.errors import Error

BOARD = "Ascend310B4"
GELU = "g (float[n,16] x) => (float[n,16] y) { [act] a = Gelu(x)  [twice] y = Add(a, a) }"
LOUD_NORM = """g (float[4,16] x) => (float[4,16] y)
    <float gain = {900}, float eps = {1e-6}> {
    [amplify] a = Mul(x, gain)  [square] b = Mul(a, a)  m = ReduceMean<axes=[-1]>(b)
    e = Add(m, eps)  r = Sqrt(e)  y = Div(a, r) }"""
CANCELLING = """g (float[4,16] x) => (float[4,16] y) <float far = {3000}> {
    [away] a = Add(x, far)  [wave] y = Sin(a) }"""
PICKING = """g (float[64] x) => (float[?] y, float[64] s) <float zero = {0.25}> {
    [squash] s = Tanh(x)  m = Greater(s, zero)  [find] i = NonZero(m)  t = Transpose(i)
    y = GatherND(s, t) }"""
PICTURE = """g (float[1,3,8,8] image) => (float[1,2,8,8] y)
    <float[2,3,1,1] w = {0.5, -1, 0.25, 1, 2, -0.5}> { y = Conv(image, w) }"""


def drawn(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def lengths(*sizes):
    return [{"x": drawn(n, 16, seed=n)} for n in sizes]


def written(folder, name="model.onnx"):
    onnx.checker.check_model(folder / name, full_check=True)
    return onnx.load(folder / name)


def names(values):
    return [value.name for value in values]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def ready(tmp_path):
    return tmp_path / "ready"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options, opset=17, output="ready"):
        onnx.save(parse(text, opset), "m.onnx")
        return execute(["prepare", "m.onnx", "-o", output, *options])

    return run


def test_what_the_parser_refuses_comes_out_accepted_and_equal(ready):
    model, (sample,) = parse(GELU, 20), lengths(4)
    assert mspy.check(read(model), sample).refusals
    report = mspy.prepare(read(model), ready, sample)
    assert report.passed and report.changes and not report.keep_dtype
    assert set(files(ready)) == {"model.onnx", "atc.sh", "report.html", "report.json"}
    result, unseen = written(ready), {"x": drawn(4, 16, seed=9)}
    assert (names(result.graph.input), names(result.graph.output)) == (["x"], ["y"])
    np.testing.assert_allclose(oracle(result, unseen), oracle(model, unseen), atol=1e-6)
    assert mspy.check(mspy.load(ready / "model.onnx"), unseen).passed
    options = handed_to_atc(ready)
    assert options | {"model": "model.onnx", "framework": "5", "where": str(ready)} == options


def test_an_overflow_is_rescaled_and_no_node_is_kept(ready):
    model = parse(LOUD_NORM)
    report = mspy.prepare(read(model), ready, lengths(4))
    assert [(x.name, x.passed, x.chosen) for x in report.repairs] == [
        ("as it is", False, False),
        ("rescaled", True, True),
    ]
    assert report.passed and (report.keep_dtype, report.precision_mode) == ([], "force_fp16")
    unseen = {"x": drawn(4, 16, seed=9)}
    np.testing.assert_allclose(oracle(written(ready), unseen), oracle(model, unseen), atol=1e-5)
    assert mspy.check(mspy.load(ready / "model.onnx"), unseen).passed


def test_a_float16_file_whose_indices_hang_on_its_rounding_is_not_refused(ready):
    text = """g (float[4,16] x) => (float[16] y) <float one = {1}, float less = {0.0001}> {
        a = Cast<to=10>(one)  b = Cast<to=10>(less)  c = Sub(a, b)  i = Cast<to=7>(c)
        y = Gather(x, i) }"""
    (sample,) = lengths(4)
    assert mspy.prepare(read(parse(text)), ready, sample).passed
    np.testing.assert_array_equal(oracle(written(ready), sample)[0], sample["x"][1])


def test_the_report_says_which_nodes_are_proven(ready):
    text = """g (float[4,16] x) => (float[4,16] y) {
        [square] a = Mul(x, x)  [squash] b = Tanh(a)  [grow] y = Exp(b) }"""
    graph, samples = read(parse(text)), lengths(4)
    nodes = mspy.prepare(graph, ready, samples).to_json()["nodes"]
    assert {x["node"]: x["proven"] for x in nodes}.items() >= {
        "square": False,
        "grow": True,
    }.items()
    assert mspy.prepare(graph, ready, samples, input_range="x:-9~9").proven["square"]
    assert not mspy.prepare(graph, ready, samples, input_range="x:-300~9").proven["square"]


def test_a_reading_model_is_told_how_many_padded_lines_read_the_same(command, capsys):
    np.save("short.npy", 9 * drawn(1, 3, 16))
    np.save("long.npy", 9 * drawn(1, 8, 16))
    text = "g (float[1,n,16] x) => (float[1,n,16] y) { y = Softmax<axis=2>(x) }"
    assert command(text, "--inputs", "short.npy", "long.npy", "--max_profiles", "1") == 0
    assert "1 of them read the same" in capsys.readouterr().out


def test_nodes_that_lack_digits_are_kept_in_the_folder(ready):
    report = mspy.prepare(read(parse(CANCELLING)), ready, lengths(4), "Ascend910B4")
    assert report.passed and {"away", "wave"} <= set(report.keep_dtype)
    listed = ready / handed_to_atc(ready)["keep_dtype"]
    assert listed.read_text().split() == report.keep_dtype
    again = mspy.load(ready / "model.onnx"), {"x": drawn(4, 16, seed=9)}, "Ascend910B4"
    assert mspy.check(*again, keep_dtype=report.keep_dtype).passed
    assert not mspy.check(*again).passed


def test_the_nodes_that_the_user_keeps_are_followed_through_the_rewrites(ready):
    report = mspy.prepare(read(parse(GELU, 20)), ready, lengths(4), keep_dtype=["act"])
    nodes = {node.name: node.op_type for node in written(ready).graph.node}
    assert "Erf" in {nodes[name] for name in report.keep_dtype}
    assert "twice" not in report.keep_dtype


def test_many_sizes_get_few_profiles_and_the_file_stays_open(ready):
    model = parse(GELU, 20)
    report = mspy.prepare(read(model), ready, lengths(2, 3, 4, 30, 31, 32), max_profiles=2)
    assert report.passed and report.to_json()["profiles"] == [{"x": [4, 16]}, {"x": [32, 16]}]
    assert (report.padding.samples, report.padding.unchanged) == (4, 4)
    options = handed_to_atc(ready)
    assert (options["input_shape"], options["dynamic_batch_size"]) == ("x:-1,16", "4,32")
    for sample in lengths(4, 32):
        np.testing.assert_allclose(oracle(written(ready), sample), oracle(model, sample), atol=1e-6)


def test_padding_that_changes_the_outputs_is_counted(ready):
    mean = "g (float[n,16] x) => (float[1,16] y) { y = ReduceMean<axes=[0]>(x) }"
    padding = mspy.prepare(read(parse(mean)), ready, lengths(2, 3, 8), max_profiles=1).padding
    assert (padding.samples, padding.unchanged) == (2, 0)
    assert padding.worst_distance == pytest.approx(1 - 2 / 8)


def test_a_tail_of_open_shape_goes_to_the_host(ready):
    model, sample = parse(PICKING), {"x": np.tile(np.float32([-1, 1, 0, 2]), 16)}
    assert mspy.prepare(read(model), ready, sample, BOARD).passed
    head, tail = written(ready), written(ready, "tail.onnx")
    assert "NonZero" not in {node.op_type for node in head.graph.node}
    unseen = {"x": drawn(64)}
    values = unseen | dict(zip(names(head.graph.output), oracle(head, unseen), strict=True))
    (picked,) = oracle(tail, {name: values[name] for name in names(tail.graph.input)})
    for actual, expected in zip((picked, values["s"]), oracle(model, unseen), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_chip_that_takes_open_shapes_keeps_the_tail(ready):
    sample = {"x": np.tile(np.float32([-1, 1, 0, 2]), 16)}
    report = mspy.prepare(read(parse(PICKING)), ready, sample, "Ascend910B4")
    assert report.passed and report.tail is None and "tail.onnx" not in files(ready)


def test_bound_inputs_and_out_nodes_set_the_interface(ready):
    text = """g (float[4,16] x, float k) => (float[4,16] y) {
        [scale] a = Mul(x, k)  [gate] b = Sigmoid(a)  y = Neg(b) }"""
    (sample,) = lengths(4)
    report = mspy.prepare(read(parse(text)), ready, sample, bind={"k": 3}, out_nodes="gate:0")
    assert report.passed and "out_nodes" not in handed_to_atc(ready)
    expected = 1 / (1 + np.exp(-3 * sample["x"]))
    np.testing.assert_allclose(oracle(written(ready), sample)[0], expected, atol=1e-6)


def test_mean_and_std_write_an_aipp_file_that_the_check_covers(command, ready, capsys):
    picture = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)
    np.save("picture.npy", picture)
    scaling = "--mean", "123.675,116.28,103.53", "--std", "58.395,57.12,57.375"
    assert command(PICTURE, "--inputs", "picture.npy", *scaling) == 0
    config = ready / handed_to_atc(ready)["insert_op_conf"]
    assert "RGB888_U8" in config.read_text()
    again = "check", "ready/model.onnx", "--insert_op_conf", str(config), "--inputs", "picture.npy"
    assert execute(again) == 0


def test_a_traced_function_comes_out_as_onnx(ready):
    (sample,), weights = lengths(4), drawn(16, 8)
    graph = mspy.trace(lambda x: np.tanh(x @ weights).sum(axis=0), sample["x"])
    assert mspy.prepare(graph, ready, sample).passed
    expected = np.tanh(sample["x"] @ weights).sum(axis=0)
    np.testing.assert_allclose(oracle(written(ready), sample)[0], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["lenet", "mint_net"])
def test_mindir_comes_out_as_onnx_that_equals_mindspore(shared, ready, name):
    folder = shared / "corpus/small/2.10"
    inputs, expected = (np.load(folder / f"{name}.{part}.npz") for part in ("inputs", "expected"))
    assert not mspy.prepare(folder / f"{name}.mindir", ready, list(inputs.values())).refusals
    model = written(ready)
    actual = oracle(model, dict(zip(names(model.graph.input), inputs.values(), strict=True)))
    for pair in zip(actual, expected.values(), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


def test_a_model_with_no_onnx_form_is_told_the_mend(shared, ready):
    with pytest.raises(Error, match=r"(?s)`total`.*export the model for inference"):
        mspy.prepare(shared / "corpus/small/2.10/stateful.mindir", ready)
    assert not ready.exists()


def test_a_loop_is_unrolled_once_its_length_is_bound(shared, ready):
    path = shared / "corpus/small/2.10/control.mindir"
    x, limit = np.load(path.with_suffix(".inputs.npz")).items()
    assert not mspy.prepare(path, ready, dict([x]), bind=dict([limit])).refusals
    expected = np.load(path.with_suffix(".expected.npz")).values()
    for pair in zip(oracle(written(ready), dict([x])), expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


def test_the_palm_detector_loses_its_hazards_cheaply(shared, ready):
    given = shared / "corpus/device/palm_lite.onnx"
    report = mspy.prepare(given, ready, soc_version=BOARD)
    assert not report.refusals and not report.hazards
    assert len(written(ready).graph.node) <= 1.3 * len(onnx.load(given).graph.node)


def test_what_cannot_be_mended_is_listed_at_once_and_gets_no_script(command, ready, capsys):
    text = """g (float[3,3] x) => (float y, float[3,3] z) {
        [first] y = local.Mystery(x)  [second] z = local.Riddle(x) }"""
    assert command(GELU, "--input_shape", "x:4,16", opset=20) == 0
    capsys.readouterr()
    assert command(text, "--json") == 1
    report = json.loads(capsys.readouterr().out)
    assert {"first", "second"} <= {name for x in report["refusals"] for name in x["nodes"]}
    assert report["atc"] is None and "atc.sh" not in files(ready)


def test_json_has_what_check_has_and_the_folder_holds_the_same(command, ready, capsys):
    assert command(LOUD_NORM, "--json") == 0
    report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert execute(["check", "ready/model.onnx", "--json"]) == 0
    more = {"changes", "keep_dtype", "precision_mode", "profiles"}
    assert report.keys() >= json.loads(capsys.readouterr().out).keys() | more
    assert json.loads((ready / "report.json").read_text()).items() >= report.items()


def test_a_path_that_atc_refuses_is_worked_around_and_stays_text(command, tmp_path):
    folder = tmp_path / "it's $(touch oops) (1)"
    assert command(LOUD_NORM, output=folder.name) == 0
    assert "oops" not in handed_to_atc(folder)["where"]
    assert (folder / "model.om").exists() and not list(tmp_path.rglob("oops"))


def test_the_folder_is_replaced_whole_or_not_at_all(command, ready):
    assert command(CANCELLING, "--soc_version", "Ascend910B4") == 0
    before = files(ready)
    np.save("wrong.npy", drawn(5, 5))
    assert command(LOUD_NORM, "--inputs", "wrong.npy") == 2
    assert "keep_dtype.cfg" in before and files(ready) == before
    assert command(LOUD_NORM) == 0
    assert "keep_dtype.cfg" not in files(ready)


def test_a_model_that_atc_has_compiled_in_the_folder_is_not_lost(command, ready):
    assert command(LOUD_NORM) == 0
    handed_to_atc(ready)
    before = files(ready)
    assert command(CANCELLING) == 2 and files(ready) == before


def test_the_users_own_files_are_never_replaced(command, ready):
    assert command(LOUD_NORM, output=".") == 2
    assert command(LOUD_NORM) == 0
    before = files(ready)
    assert execute(["prepare", "ready/model.onnx", "-o", "ready"]) == 2
    with pytest.raises(Error, match=r"model\.onnx"):
        mspy.prepare(ready / "model.onnx", ready)
    assert files(ready) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--max_profiles", "0"), "cannot be 0 profiles"),
        (("--mean", "a,b"), "not a list of numbers"),
        (("--std", "0"), "std"),
        (("--pixel_format", "cmyk"), "cmyk"),
        (("--input_range", "nope:0~1"), "nope"),
    ],
)
def test_bad_options_are_named_and_nothing_is_written(command, ready, capsys, options, message):
    assert command(PICTURE, *options) == 2
    assert message in capsys.readouterr().err and not ready.exists()
