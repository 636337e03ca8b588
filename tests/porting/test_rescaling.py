"""Rescaling changes nothing in float32, and brings a model back in float16."""

import numpy as np
import onnx
import pytest
from helpers.float16 import simulated
from helpers.onnx_text import onnx_bytes, oracle, parse, read
from helpers.random_graphs import RandomGraph
from helpers.scaled_graphs import ScaledGraph
from helpers.unbalanced import UnbalancedGraph
from onnx import numpy_helper

import mspy
from mspy.checking.subject import all_nodes
from mspy.device.chips import chip_named
from mspy.porting.rescaling import rescale

LOWEST = float(np.finfo(np.float32).min)
RNG = np.random.default_rng


def model_of(text, opset=17, **weights):
    model = parse(text, opset)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def normal(*shape, seed=0, times=1.0):
    return (RNG(seed).standard_normal(shape) * times).astype(np.float32)


def repaired(model, *feeds, chip="Ascend310P3", **options):
    """The repaired model, and the rules that changed it."""
    graph = read(model)
    samples = [[feed[x.name] for x in graph.inputs] for feed in feeds]
    result = rescale(graph, lambda: samples, chip_named(chip), **options)
    return onnx.load_from_string(onnx_bytes(result.graph)), [each.rule for each in result.changes]


def distance(actual, expected):
    pairs = zip(actual, expected, strict=True)
    return max(
        np.linalg.norm(a - b.astype(float)) / np.linalg.norm(b.astype(float)) for a, b in pairs
    )


def simulated_distance(model, original, feed):
    return distance(simulated(model, feed, ()), oracle(original, feed))


def assert_same_bits(model, original, feed):
    ours, theirs = (mspy.run(read(each), feed).values() for each in (model, original))
    assert [y.tobytes() for y in ours] == [y.tobytes() for y in theirs]


def assert_same_rows(model, original, feed):
    """Within 1e-5 of each row's peak, and with the same infinities and NaNs."""
    for actual, expected in zip(oracle(model, feed), oracle(original, feed), strict=True):
        peaks = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(-1, keepdims=True) + 1e-37
        np.testing.assert_allclose(actual / peaks, expected / peaks, rtol=0, atol=1e-5)


@pytest.mark.parametrize("seed", range(24))
def test_parts_scaled_by_up_to_a_million_either_way_come_back(seed):
    made = UnbalancedGraph(seed)
    model, rules = repaired(made.model, *made.feeds())
    unseen = made.feed(made.SIZES[0])
    assert "rescale" in rules
    assert simulated_distance(model, made.model, unseen) < 0.006
    assert mspy.check(read(model), unseen).accurate


@pytest.mark.parametrize("kind", [ScaledGraph, UnbalancedGraph, RandomGraph])
def test_exponents_alone_change_no_bit(kind):
    scaled = 0
    for seed in range(40):
        made = kind(seed)
        gain = np.float32(2.0**14 if kind is RandomGraph else 1)
        feeds = [{name: x * gain for name, x in feed.items()} for feed in made.feeds()]
        model, rules = repaired(made.model, *feeds)
        if rules == ["rescale"]:
            scaled += 1
            assert_same_bits(model, made.model, made.feed(made.SIZES[1]))
    assert scaled >= 5


LAYERS = """g (float[4, 32] x) => (float[4, 32] y) {
    h = MatMul(x, first)  r = Relu(h)  y = MatMul(r, second) }"""


def layers(gain, text=LAYERS, dtype=np.float32):
    first, second = normal(32, 32, seed=1, times=gain), normal(32, 32, seed=2, times=1 / gain)
    return model_of(text, first=first.astype(dtype), second=second.astype(dtype))


def test_a_model_that_fits_comes_back_itself():
    graph = read(layers(1))
    assert rescale(graph, lambda: [[normal(4, 32)]], chip_named("310P3")) == (graph, [])


@pytest.mark.parametrize("gain", [2.0**16, 2.0**-24], ids=["overflow", "underflow"])
def test_weights_absorb_the_scales(gain):
    original, feed = layers(gain), {"x": normal(4, 32, seed=3)}
    model, _ = repaired(original, {"x": normal(4, 32)})
    assert len(model.graph.node) == 3
    assert simulated_distance(model, original, feed) < 0.002
    assert simulated_distance(layers(gain), original, feed) > 0.1


def test_exponents_pass_through_a_clip_with_an_open_end():
    ends = "z = Constant<value = float {0}>()  m = Constant<value = float {3.4028234e38}>()"
    original = layers(2.0**16, LAYERS.replace("r = Relu(h)", f"{ends}  r = Clip(h, z, m)"))
    model, _ = repaired(original, {"x": normal(4, 32)})
    assert simulated_distance(model, original, {"x": normal(4, 32, seed=3)}) < 0.002


def test_a_region_that_fits_keeps_its_weights():
    text = """g (float[4, 32] x) => (float[4, 32] y) {
        a = MatMul(x, before)  b = Relu(a)  c = MatMul(b, before2)  t = Tanh(c)
        h = MatMul(t, first)  r = Relu(h)  y = MatMul(r, second) }"""
    original = layers(2.0**16, text)
    calm = {"before": normal(32, 32, times=0.002), "before2": normal(32, 32, times=30)}
    original.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in calm.items())
    model, _ = repaired(original, {"x": normal(4, 32)})
    weights = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    assert all(np.array_equal(weights[name], x) for name, x in calm.items())


def test_a_float16_file_keeps_its_ends():
    original = layers(2.0**13, LAYERS.replace("float[", "float16["), np.float16)
    feed = {"x": normal(4, 32).astype(np.float16)}
    model, rules = repaired(original, feed)
    assert rules == ["widen_halves", "rescale"]
    assert oracle(model, feed)[0].dtype == np.float16
    assert mspy.check(read(model), feed).accurate
    assert not mspy.check(read(original), feed).accurate


def test_a_tied_embedding_is_not_copied():
    text = """g (int64[8] ids) => (float[8, 300] y) {
        e = Gather(table, ids)  h = MatMul(e, up)  s = Add(e, h)  n = LayerNormalization(s, gamma)
        y = Gemm<transB = 1>(n, table) }"""
    weights = {"table": normal(300, 32), "up": normal(32, 32, times=2e4), "gamma": normal(32)}
    original, feed = model_of(text, **weights), {"ids": np.arange(8)}
    model, _ = repaired(original, feed)
    assert [list(each.dims) for each in model.graph.initializer].count([300, 32]) == 1
    assert simulated_distance(model, original, {"ids": np.arange(100, 108)}) < 0.003


BRANCHES = """g (float[4, 32] x, bool c) => (float[4, 32] y) {
    h = MatMul(x, first)
    r = If(c) <then_branch = a () => (float[4, 32] p) { p = Relu(h) },
               else_branch = b () => (float[4, 32] q) { d = Add(h, h)  q = Abs(d) }>
    y = MatMul(r, second) }"""
LOOP = """g (float[4, 32] x, bool c) => (float[4, 32] y, float[3, 4, 32] all) {
    h = MatMul(x, first)  n = Constant<value = int64 {3}>()
    r, all = Loop(n, , h) <body = b (int64 i, bool go, float[4, 32] s)
        => (bool on, float[4, 32] t, float[4, 32] row) {
            on = Identity(go)  u = Relu(s)  t = Add(u, h)  row = MatMul(t, second) }>
    y = MatMul(r, second) }"""


@pytest.mark.parametrize("text", [BRANCHES, LOOP], ids=["If", "Loop"])
@pytest.mark.parametrize("gain", [2.0**16, 2.0**-24], ids=["overflow", "underflow"])
def test_exponents_pass_through_subgraphs(text, gain):
    original = layers(gain, text)
    feeds = [{"x": normal(4, 32, seed=k), "c": np.array(k % 2 == 0)} for k in range(4)]
    model, _ = repaired(original, *feeds[:2])
    assert len(list(all_nodes(read(model)))) == len(list(all_nodes(read(original))))
    assert_same_bits(model, original, feeds[2])
    assert mspy.check(read(model), feeds[2:]).accurate
    assert not mspy.check(read(original), feeds[2:]).accurate


def test_a_branch_that_no_sample_takes_stays_right():
    original = layers(2.0**16, BRANCHES)
    model, _ = repaired(original, {"x": normal(4, 32), "c": np.array(True)})
    assert_same_bits(model, original, {"x": normal(4, 32), "c": np.array(False)})


def test_added_nodes_have_names_of_their_own():
    text = """g (float[4, 32] x) => (float[4, 32] y) {
        ["x/rescale"] s = Mul(x, x)  ["x/rescale_1"] t = Mul(s, s)  ["root"] y = Sqrt(t) }"""
    graph = read(parse(text))
    result = rescale(graph, lambda: [[normal(4, 32, times=30)]], chip_named("310P3"))
    names = [node.name for node in result.graph.nodes]
    assert len(set(names)) == len(names) > 3
    assert result.changes[0].nodes == ("x/rescale", "x/rescale_1", "root")


SQUARES = "p = Pow({0}, two)  m = ReduceMean<axes = [-1]>(p)  e = Add(m, epsilon)  d = Sqrt(e) "
NORMS = {
    "rms": SQUARES.format("x") + "y = Div(x, d)",
    "reciprocal": SQUARES.format("x") + "r = Reciprocal(d)  y = Mul(r, x)",
    "layer": "u = ReduceMean<axes = [-1]>(x)  c = Sub(x, u) "
    + SQUARES.format("c")
    + "y = Div(c, d)",
    "length": "p = Mul(x, x) m = ReduceSum(p, last) e = Max(m, epsilon) d = Sqrt(e) y = Div(x, d)",
    "operator": "y = LayerNormalization(x, gamma, gamma)",
}
CONSTANTS = {
    "one": np.float32(1),
    "two": np.float32(2),
    "epsilon": np.float32(1e-6),
    "last": np.array([-1]),
    "gamma": normal(64),
    "lowest": np.float32(LOWEST),
}


def rows_model(body, columns=64):
    return model_of(f"g (float[n, 64] x) => (float[n, {columns}] y) {{ {body} }}", **CONSTANTS)


def rows_of(*sizes, seed=0):
    return {"x": normal(len(sizes), 64, seed=seed) * np.float32(sizes)[:, None]}


@pytest.mark.parametrize("chip", ["Ascend310P3", "Ascend310B4", "Ascend910B2"])
@pytest.mark.parametrize("norm", NORMS)
def test_a_guarded_norm_serves_rows_of_any_size(norm, chip):
    original = rows_model(NORMS[norm])
    model, rules = repaired(original, rows_of(0.02, 1, 1000), chip=chip)
    assert "guard_norm" in rules
    unseen = rows_of(0, 0.01, 0.3, 70, 4000, seed=1)
    assert max(s.relative_distance for s in mspy.check(read(model), unseen, chip).samples) < 0.006
    spikes = {"x": np.eye(64, dtype=np.float32) * np.float32(2.0 ** np.arange(-32, 32))}
    for feed in rows_of(0, *10.0 ** np.arange(-15, 15)), spikes:
        assert_same_rows(model, original, feed)


def test_a_guard_is_truer_to_the_epsilon_where_no_row_is_faint():
    original = rows_model(NORMS["rms"])
    model, rules = repaired(original, rows_of(1, 3000))
    spikes = {"x": 3000 * np.eye(64, dtype=np.float32)}
    assert "guard_norm" in rules
    assert distance(oracle(model, spikes), oracle(original, spikes)) < 4e-7


def test_a_guarded_layer_norm_is_still_the_pattern_that_gets_fused():
    model, _ = repaired(rows_model(NORMS["layer"]), rows_of(0.02, 1, 1000))
    ending = ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div"]
    assert [node.op_type for node in model.graph.node][-7:] == ending


EXPONENTIALS = {
    "softplus": ("y = Softplus(x)", 64),
    "spelled softplus": ("e = Exp(x)  s = Add(one, e)  y = Log(s)", 64),
    "log-sum-exp": ("e = Exp(x)  s = ReduceSum(e, last)  y = Log(s)", 1),
    "softmax": ("e = Exp(x)  s = ReduceSum(e, last)  y = Div(e, s)", 64),
}


@pytest.mark.parametrize("name", EXPONENTIALS)
def test_exponentials_take_their_stable_form(name):
    original = rows_model(*EXPONENTIALS[name])
    model, rules = repaired(original, rows_of(1, 8))
    assert "stable_exponential" in rules
    assert simulated_distance(model, original, rows_of(1, 5, 12, seed=1)) < 0.006
    x = rows_of(0, 1, 20, 1, 1, 1)["x"]
    x[3], x[4, ::2], x[5, 1:] = -np.inf, -np.inf, LOWEST
    assert_same_rows(model, original, {"x": x})


def attention(masking="f = Sub(one, mask)  m = Mul(f, lowest)  t = Add(s, m)"):
    text = f"""g (float[8, 16] q, float[16, 8] k, float[8, 8] mask) => (float[8, 8] y) {{
        s = MatMul(q, k)  {masking}  y = Softmax(t) }}"""
    return model_of(text, **CONSTANTS)


def attention_feed(seed, offset, mask=None):
    mask = np.tril(np.ones((8, 8), np.float32), -1) if mask is None else mask
    return {"q": normal(8, 16, seed=seed), "k": normal(16, 8, seed=seed + 9) + offset, "mask": mask}


def test_keys_that_share_an_offset_are_centred():
    model, rules = repaired(attention(), attention_feed(0, 24))
    assert rules == ["centre_keys"]
    assert_same_rows(model, attention(), attention_feed(1, 2))
    feed = attention_feed(2, 24, np.ones((8, 8), np.float32))
    feed["k"] = feed["k"].astype(np.float16).astype(np.float32)
    before, after = (simulated_distance(each, attention(), feed) for each in (attention(), model))
    assert after < before / 2


def test_a_fully_masked_row_gives_no_nan_and_is_the_same_in_float32():
    original, feed = attention("t = Add(s, mask)"), attention_feed(0, 0)
    feed |= {
        "q": np.abs(feed["q"]) * 2,
        "k": -np.abs(feed["k"]),
        "mask": (1 - feed["mask"]) * LOWEST,
    }
    model, rules = repaired(original, feed, chip="Ascend910B2")
    assert rules == ["bound_mask"]
    for fill in -1e4, -65504, -1e9, LOWEST, -np.inf:
        mask = np.where(feed["mask"] < 0, np.float32(fill), 0)
        mask[1] = [-np.inf, LOWEST] * 4
        assert_same_bits(model, original, feed | {"mask": mask})
    original = attention()
    feed["mask"] = attention_feed(0, 0)["mask"]
    model, _ = repaired(original, feed, chip="Ascend910B2")
    assert mspy.check(read(model), feed, "Ascend910B2").accurate
    assert not mspy.check(read(original), feed, "Ascend910B2").accurate


@pytest.mark.parametrize("fill", [-1e9, LOWEST])
def test_a_mask_that_the_samples_leave_unused_is_not_chased(fill):
    original = attention("f = Sub(one, mask)  m = Mul(f, fill)  t = Add(s, m)")
    original.graph.initializer.append(numpy_helper.from_array(np.float32(fill), "fill"))
    assert repaired(original, attention_feed(0, 0, np.ones((8, 8), np.float32)))[1] == []


def test_bounds_make_up_for_seeded_inputs():
    original, seeded = layers(2.0**7), {"x": normal(4, 32)}
    real = {"x": RNG(0).uniform(0, 255, (4, 32)).astype(np.float32)}
    ranges = {"x": (0, 255)}
    model, _ = repaired(original, seeded, real=False, input_range=ranges)
    assert simulated_distance(model, original, real) < 0.002
    assert simulated_distance(layers(2.0**7), original, real) > 0.1
