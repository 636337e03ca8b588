"""`prepare --int8`, held to onnxruntime's run of the float model on inputs that it never saw."""

import json

import numpy as np
import onnx
import pytest
from helpers.onnx_text import oracle, parse, read

import mspy
from mspy.cli import execute
from mspy.porting.quantising.auditing import margin_for
from mspy.support.errors import UsageError

f32 = np.float32
UNEVEN = np.geomspace(0.02, 5, 8, dtype=f32)  # Channels, of which one scale loses the quiet ones.
DENSE = "[p] y = MatMul(x, w)"


def drawn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, f32)


def samples(*shape, count=12, start=100, gain=1):
    return [{"x": drawn(*shape, seed=start + k) * gain} for k in range(count)]


def model_of(body, shape, ports="", **weights):
    dims = ",".join(map(str, shape))
    model = parse(f"g (float[{dims}] x{ports}) => (y{ports and ', next'}) {{ {body} }}")
    arrays = (onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    model.graph.initializer.extend(arrays)
    return onnx.shape_inference.infer_shapes(model)


def distance(folder, model, unseen):
    shapes = {name: x.shape for name, x in unseen[0].items()}
    program = mspy.compile(mspy.load(folder / "model.onnx"), input_shape=shapes)
    pairs = ((program.run(x)["y"], oracle(model, x)[0].astype(f32)) for x in unseen)
    return max(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs)


def operators(folder):
    return [node.op_type for node in onnx.load(folder / "model.onnx").graph.node]


def changed(report, rule):
    return [(each.nodes, each.message) for each in report.changes if each.rule == rule]


@pytest.fixture
def ready(tmp_path):
    return tmp_path / "ready"


@pytest.mark.parametrize(
    ("call", "x", "w", "b"),
    [
        ("Conv<pads=[1,1,1,1], strides=[2,1]>(x, w, b)", (2, 8, 9, 9), (6, 8, 3, 3), 6),
        ("Conv<group=8, dilations=[2,2]>(x, w)", (1, 8, 9, 9), (8, 1, 3, 3), 8),
        ('Conv<group=2, auto_pad="SAME_UPPER">(x, w, b)', (1, 8, 30), (6, 4, 3), 6),
        ("Conv(x, w, b)", (1, 80, 5, 5), (16, 80, 3, 3), 16),
        ("ConvTranspose<strides=[2,2]>(x, w, b)", (1, 8, 5, 5), (8, 3, 2, 2), 3),
        ("ConvTranspose<strides=[2,2], group=2>(x, w, b)", (1, 8, 5, 5), (8, 3, 3, 3), 6),
        ("Gemm<transB=1, alpha=0.5, beta=2.0>(x, w, b)", (9, 24), (5, 24), 5),
        ("Gemm<transA=1>(x, w, b)", (24, 9), (24, 5), 1),
        ("MatMul(x, w)", (2, 9, 24), (24, 5), 5),
        ("MatMul(x, w)", (1, 80, 24), (24, 1), 1),
    ],
)
def test_each_kind_of_product(ready, call, x, w, b):
    model = model_of(f"[p] y = {call}", x, w=drawn(*w), b=drawn(b))
    report = mspy.prepare(read(model), ready, samples(*x), int8="all")
    assert report.passed and report.int8_share == 1
    assert {"AscendQuant", "AscendDequant"} <= set(operators(ready))
    assert distance(ready, model, samples(*x, count=3, start=0)) < 0.03


@pytest.mark.parametrize(
    ("before", "added"),
    [
        ("c = Conv(x, u, v)  r = Relu(c)  h = MaxPool<kernel_shape=[1,1]>(r)", 0),
        ("t = Tanh(x)  m = Mul(t, column)  h = Add(m, column)", 0),
        ("t = Tanh(x)  m = Mul(t, column)  h = Abs(m)", 1),
    ],
)
def test_uneven_channels_are_evened_out(ready, before, added):
    column = UNEVEN.reshape(8, 1, 1)
    weights = {"u": drawn(8, 8, 1, 1) * column[..., None], "v": UNEVEN, "column": column}
    body = f"{before}  [p] y = Conv<pads=[1,1,1,1]>(h, w)"
    model = model_of(body, shape := (1, 8, 12, 12), w=drawn(8, 8, 3, 3) / column, **weights)
    report = mspy.prepare(read(model), ready, samples(*shape), int8="all")
    assert ("p" in sum((x for x, _ in changed(report, "int8_smoothed")), ())) == bool(added)
    assert distance(ready, model, samples(*shape, count=3, start=0)) < 0.025


@pytest.mark.parametrize("residual", [False, True])
def test_products_behind_a_norm_share_one_quantiser(ready, residual):
    body = f"""n = LayerNormalization(x, gain, bias)  q = MatMul(n, w)  k = MatMul(n, u)
        b = Add(k, gain)  s = Add(q, b)  y = {"Add(s, n)" if residual else "Neg(s)"}"""
    w, u = (drawn(8, 8, seed=k) / UNEVEN[:, None] for k in (1, 2))
    bias = UNEVEN * 8
    model = model_of(body, (1, 32, 8), gain=UNEVEN, bias=bias, w=w - w.mean(0), u=u)
    report = mspy.prepare(read(model), ready, samples(1, 32, 8), int8="all")
    assert operators(ready).count("AscendQuant") == 1
    assert bool(changed(report, "int8_smoothed")) == residual
    assert distance(ready, model, samples(1, 32, 8, count=3, start=0)) < 0.01


def test_rounding_makes_up_for_its_own_error(ready):
    """The inputs span few directions, in which the weights' errors can cancel."""
    w = drawn(64, 16)
    w[0] = 40  # Coarse steps for the rest.
    mixing = drawn(4, 64) * (np.arange(64) > 0) + np.eye(4, 64, dtype=f32)
    feeds = [{"x": each["x"] @ mixing.astype(f32)} for each in samples(64, 4, count=13)]
    mspy.prepare(read(model_of(DENSE, (64, 64), w=w)), ready, feeds[1:], int8="all")
    graph = onnx.load(ready / "model.onnx").graph
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    (levels,) = (x for x in constants.values() if x.dtype == np.int8)
    factors = next((constants[x.input[1]] for x in graph.node if x.name == "p.factors"), 1)
    x, exact = feeds[0]["x"] * factors, w / np.reshape(factors, (-1, 1))
    exact *= 127 / np.abs(exact).max(0)
    ours, nearest = (np.linalg.norm(x @ (each - exact)) for each in (levels, np.rint(exact)))
    assert ours < nearest / 2


def test_dead_channels_and_a_bias_past_int32(ready):
    w, b, gain = drawn(4, 4, 1, 1), f32([1, 3, 9, 0]), f32([1, 0, 1, 1]).reshape(4, 1, 1)
    w[1], w[2], w[3] = 0, w[2] * 1e-12, 0
    model = model_of("y = Conv(x, w, b)", shape := (1, 4, 8, 8), w=w, b=b)
    assert mspy.prepare(read(model), ready, samples(*shape, gain=gain), int8="all").passed
    (x,) = samples(*shape, count=1, start=0, gain=gain + f32(0.1))  # The dead input stirs.
    y = mspy.compile(mspy.load(ready / "model.onnx")).run(x)["y"]
    np.testing.assert_allclose(y[0, 1:], oracle(model, x)[0][0, 1:], rtol=1e-3, atol=1e-5)
    assert distance(ready, model, [x]) < 0.01


def test_an_input_that_is_always_zero(ready):
    model = model_of("y = Gemm(x, w, b)", (2, 8), w=drawn(8, 4), b=drawn(4))
    assert mspy.prepare(read(model), ready, samples(2, 8, gain=f32(0)), int8="all").passed


def test_what_cannot_be_quantised_is_told_and_counted(ready):
    body = "[a] h = MatMul(x, w)  [kept] i = MatMul(h, w)  [left] y = MatMul(u, i)"
    model = model_of(body, (8, 8), w=drawn(8, 8), u=drawn(16, 8))
    report = mspy.prepare(read(model), ready, samples(8, 8), int8="all", keep_dtype=["kept"])
    assert report.passed and report.int8_share == 0.25
    assert {nodes for nodes, _ in changed(report, "int8_left")} == {("kept",), ("left",)}


def chain():
    """Three wide convolutions. The last finds a faint signal beside a loud one."""
    eye = np.eye(128, dtype=f32)[..., None, None]
    weights = {name: drawn(128, 128, 3, 3, seed=k) / 34 for k, name in enumerate("uv")}
    body = """[first] a = Conv<pads=[1,1,1,1]>(x, u)  [second] b = Conv<pads=[1,1,1,1]>(a, v)
        m = ReduceMean<axes=[1]>(x)  loud = Mul(m, gain)  c = Add(b, loud)
        [faint] y = Conv(c, w)"""
    return model_of(body, (1, 128, 16, 16), gain=f32(200), w=eye - np.roll(eye, 1, 0), **weights)


def test_auto_leaves_the_sensitive_layer_where_all_fails(ready):
    model, given = chain(), samples(1, 128, 16, 16, count=6)
    report = mspy.prepare(read(model), ready, given, int8="all")
    assert not report.passed and (report.finding.code, report.finding.node) == (
        "int8-rounding",
        "faint",
    )
    report = mspy.prepare(read(model), ready, given, int8="auto")
    assert report.passed and report.int8_share > 0.4
    assert not any(x.in_int8 for x in report.int8.layers if x.nodes == ("faint",))
    assert report.summary.forecast_us < report.int8.trade_offs[0].forecast_us
    assert distance(ready, model, samples(1, 128, 16, 16, count=3, start=0)) < 0.05
    assert [each.rule for each in report.hazards] == ["few_samples"]
    assert 'class="plot"' in (ready / "report.html").read_text()


def test_auto_leaves_what_would_not_be_faster(ready):
    model = model_of(DENSE, (2, 8), w=drawn(8, 4))
    report = mspy.prepare(read(model), ready, samples(2, 8), int8="auto")
    assert report.passed and report.int8_share == 0 and operators(ready) == ["MatMul"]
    assert "not be faster" in changed(report, "int8_left")[0][1]


def test_the_margin_covers_unseen_errors():
    rng = np.random.default_rng(0)
    for spread in 0.1, 0.3, 0.5:
        errors = np.exp(spread * rng.standard_normal((500, 11)))
        assert np.mean([x[0] > margin_for(x[1:]) * x[1:].max() for x in errors]) < 0.02


def test_held_out_samples_leave_no_trace_in_the_model(ready):
    graph, given = read(model_of(DENSE, (4, 8), w=drawn(8, 4))), samples(4, 8)
    held_out = mspy.prepare(graph, ready, given, int8="all").int8.held_out
    before = (ready / "model.onnx").read_bytes()
    for name in held_out:
        given[int(name.split()[1])]["x"][0, :2] += 50, -50  # Its mean, and so its turn, stays.
    assert not mspy.prepare(graph, ready, given, int8="all").passed
    assert (ready / "model.onnx").read_bytes() == before


def test_with_profiles_and_a_rescaling(ready):
    body = "a = Mul(x, gain)  b = Mul(a, a)  h = MatMul(b, w)  s = Abs(h)  y = Sqrt(s)"
    model = model_of(body, ("n", 8), gain=f32(900), w=np.abs(drawn(8, 4)))
    # Bounded, since a squared outlier leaves the faintest rows too few of int8's steps.
    given = [{"x": 2 * np.tanh(drawn(8 + k, 8))} for k in range(12)]
    report = mspy.prepare(read(model), ready, given, int8="all", max_profiles=2)
    assert report.passed and len(report.profiles) == 2 and report.int8_share == 1
    assert changed(report, "rescale")
    assert distance(ready, model, [{"x": 2 * np.tanh(drawn(19, 8, seed=1))}]) < 0.05


def test_with_pictures(ready):
    model = model_of("y = Conv(x, w)", (1, 3, 16, 16), w=drawn(4, 3, 3, 3))
    pictures = np.random.default_rng(0).integers(0, 256, (4, 1, 16, 16, 3), np.uint8)
    given = [{"x": x} for x in pictures]
    report = mspy.prepare(read(model), ready, given, int8="all", mean=[120], std=[60])
    assert report.passed and report.int8_share == 1 and (ready / "aipp.cfg").exists()


def test_a_stream_is_calibrated_on_the_states_that_it_reaches(ready):
    body = "h = MatMul(state, w)  s = Add(h, x)  next = Tanh(s)  y = Neg(next)"
    model = model_of(body, (4, 16), ", float[4,16] state", w=drawn(16, 16) / 5)
    given = samples(4, 16)
    report = mspy.prepare(read(model), ready, given, int8="all", feedback={"next": "state"})
    assert report.passed and report.int8.held_out[-1] == "sample 11"
    assert distance(ready, model, [given[0] | {"state": np.tanh(drawn(4, 16))}]) < 0.02


def test_in_a_branch_and_before_a_tail(ready):
    body = """m = ReduceMax<keepdims=0>(x)  c = Greater(m, zero)
        h = If(c) <then_branch = t () => (float[8,8] a) { [taken] a = MatMul(x, w) },
                   else_branch = e () => (float[8,8] b) { [never] b = MatMul(x, u) }>
        i = NonZero(x)  j = Transpose(i)  y = GatherND(h, j)"""
    model = model_of(body, (8, 8), zero=f32(0), w=drawn(8, 8), u=drawn(8, 8, seed=1))
    given = samples(8, 8)
    given[0]["x"] -= 2
    given[1]["x"] = -np.abs(given[1]["x"])  # It is held out, and alone takes the other branch.
    report = mspy.prepare(read(model), ready, given, "Ascend310B4", int8="all")
    assert report.accurate and report.tail and report.int8_share == 1
    (((name,), why),) = changed(report, "int8_left")
    assert name.endswith("/never") and why.startswith("calibration never reaches it")


def test_a_float16_model(ready):
    body = "h = Cast<to=10>(x)  p = MatMul(h, w)  y = Cast<to=1>(p)"
    model = model_of(body, (8, 8), w=drawn(8, 8).astype(np.float16))
    assert mspy.prepare(read(model), ready, samples(8, 8), int8="all").int8_share == 1
    assert distance(ready, model, samples(8, 8, count=2, start=0)) < 0.03


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (None, {}, "needs real samples"),
        (samples(2, 8, count=1), {}, "and has 1"),
        (samples(2, 8), {"int8": "most"}, "no choice for --int8"),
        (None, {"cache_length": 16}, "--int8 and --cache_length exclude each other"),
    ],
)
def test_bad_input_writes_nothing(ready, given, options, message):
    graph = read(model_of(DENSE, (2, 8), w=drawn(8, 4)))
    with pytest.raises(UsageError, match=message):
        mspy.prepare(graph, ready, given, **{"int8": "all"} | options)
    assert not ready.exists()


def test_a_chip_without_the_kernel(ready, monkeypatch):
    graph, given = read(model_of("[p] y = Gemm(x, w)", (2, 8), w=drawn(8, 4))), samples(2, 8)
    kernels = mspy.ascend.Target.of().kernels.core
    for name in "MatMulV2", "MatMulV2D":
        monkeypatch.setitem(kernels, name, frozenset({("float16", "float16")}))
    report = mspy.prepare(graph, ready, given, int8="all")
    assert report.int8_share == 0 and "no int8 kernel" in changed(report, "int8_left")[0][1]
    monkeypatch.delitem(kernels, "AscendQuant")
    with pytest.raises(UsageError, match="Ascend310P3 has no AscendQuant"):
        mspy.prepare(graph, ready, given, int8="all")


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(DENSE, (4, 8), w=drawn(8, 4)), "m.onnx")
    (tmp_path / "samples").mkdir()
    for k, sample in enumerate(samples(4, 8)):
        np.savez(f"samples/{k:02}.npz", **sample)
    command = ["prepare", "m.onnx", "-o", "ready", "--inputs", "samples", "--int8", "all"]
    assert execute([*command, "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert data["int8_share"] == 1 and data["int8"]["layers"][0]["nodes"] == ["p"]
    assert execute(command) == 0
    assert "100.0% of the multiply-adds by weights are in int8" in capsys.readouterr().out
