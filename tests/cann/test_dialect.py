"""Whatever goes in, the file that comes out parses, is valid, and computes the same."""

import itertools
import os
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers.dialect import converted, node_tests, outcome, same_in_dialect, with_constant_settings
from helpers.onnx_text import oracle, parse, read
from helpers.random_graphs import RandomGraph
from helpers.rewritten import runnable

import mspy
from mspy.cann.dialect import in_dialect
from mspy.cann.parser import examine
from mspy.cann.toolkit import toolkit
from mspy.device import chip_named

MINDIR = Path(__file__).parents[1] / "mindir" / "data"


def kinds(model):
    return [node.op_type for node in model.graph.node]


def rules(changes):
    return {change.rule for change in changes}


# The opset, the inputs, the outputs, the constants and the nodes. Open dims are named n, h or w.
CASES = {
    "softmax over flattened axes": (9, "float[n,3,4] x", "float[n,3,4] y", "", "y = Softmax(x)"),
    "attributes that became inputs": (
        7, "float[2,1,6] x", "float[2,5] y", "",
        """a = Squeeze<axes=[1]>(x)  b = Slice<starts=[1], ends=[4], axes=[1]>(a)
        c = Pad<pads=[0,1,0,1], value=2.0>(b)  y = Clip<min=-0.5>(c)""",
    ),
    "old float32 bounds of a float16": (
        9, "float16[4] x", "float16[6] y", "",
        "a = Clip<min=-0.5, max=0.5>(x)  y = Pad<pads=[1,1], value=2.0>(a)",
    ),
    "upsample": (
        9, "float[1,2,h,w] x", "float[1,2,?,?] y", "float[4] s = {1,1,2,3}", "y = Upsample(x, s)",
    ),
    "resize of opset 10": (
        10, "float[1,2,6,5] x", "float[1,2,?,?] y", "float[4] s = {1,1,0.6,1.5}",
        "y = Resize(x, s)",
    ),
    "roi align before half pixels": (
        10, "float[1,2,6,6] x", "float[1,2,2,2] y", "float[1,4] r = {1,1,4,5}, int64[1] b = {0}",
        "y = RoiAlign<output_height=2, output_width=2>(x, r, b)",
    ),
    "dropout with a mask": (
        7, "float[3] x", "float[3] y", "", "y, mask = Dropout<ratio=0.3>(x)",
    ),
    "uneven split": (
        20, "float[w] x", "float[?] y, float[?] z", "", "y, z = Split<num_outputs=2>(x)",
    ),
    "transpose": (13, "float[2,3,n] x", "float[n,3,2] y", "", "y = Transpose(x)"),
    "part of a shape": (15, "float[n,3,w] x", "int64[2] y", "", "y = Shape<start=-2>(x)"),
    "last maximum": (
        13, "float[n,w] x", "int64[n,1] y", "",
        "r = Round(x)  y = ArgMax<axis=1, select_last_index=1>(r)",
    ),
    "batched gather": (
        13, "float[2,3,w] x", "float[2,2,w] y", "int64[2,2,1] i = {2,0,-1,1}",
        "y = GatherND<batch_dims=1>(x, i)",
    ),
    "scatter that adds": (
        16, "float[3,4,w] x, float[3,w] u", "float[3,4,w] y", "int64[3,2] i = {0,1,-1,-2,0,1}",
        'y = ScatterND<reduction="add">(x, i, u)',
    ),
    "wrapping pad": (
        19, "float[n,w] x", "float[?,?] y", "int64[2] p = {2,3}, int64[1] a = {-1}",
        'y = Pad<mode="wrap">(x, p, , a)',
    ),
    "clip and shuffle that do nothing": (
        13, "float[1,2,3,3] x", "float[1,2,3,3] y", "",
        "a = Clip(x)  b = SpaceToDepth<blocksize=1>(a)  y = DepthToSpace<blocksize=1>(b)",
    ),
    "maximum of all": (13, "float[n,3] x", "float[1,1] y", "", "y = ReduceMax(x)"),
    "norm of opset 18": (
        18, "float[n,3] x", "float[n,1] y", "int64[1] a = {1}", "y = ReduceL2(x, a)",
    ),
    "remainders of integers": (
        13, "int64[40] x", "int64[40] y, int64[40] z", "int64 a = {-3}, int64 b = {4}",
        "y = Mod(x, a)  z = Mod<fmod=1>(x, b)",
    ),
    "remainder of floats": (
        13, "float[40] x, float[40] b", "float[40] y", "", "y = Mod<fmod=1>(x, b)",
    ),
    "indices of a pool": (
        13, "float[n,2,5,6] x", "float[n,2,3,3] y, int64[n,2,3,3] i", "",
        "r = Round(x)  y, i = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0]>(r)",
    ),
    "pool that pads at the start": (
        13, "float[1,2,5,6] x", "float[1,2,5,6] y", "",
        'y = AveragePool<kernel_shape=[2,2], auto_pad="SAME_LOWER">(x)',
    ),
    "dilated pool": (
        19, "float[n,2,7,6] x", "float[n,2,?,?] y", "",
        "y = AveragePool<kernel_shape=[2,3], dilations=[2,2], pads=[1,1,0,1]>(x)",
    ),
    "large pool": (
        13, "float[1,2,24,21] x", "float[1,2,?,?] y", "",
        "y = AveragePool<kernel_shape=[18,17], strides=[2,3], pads=[1,2,3,0]>(x)",
    ),
    "pool over tiles": (
        13, "float[n,1,4,128] x", "float[n,1,2,2] y", "",
        "y = AveragePool<kernel_shape=[2,64], strides=[2,64]>(x)",
    ),
    "convolutions that hide their rank": (
        13, "float[1,2,w] x, float[2,2,3] k", "float[1,2,w] y", "",
        "a = ConvTranspose(x, k)  y = Conv(a, k)",
    ),
    "group norm": (
        21, "float[n,4,h,3] x, float[4] s, float[4] b", "float[n,4,h,3] y", "",
        "y = GroupNormalization<num_groups=2>(x, s, b)",
    ),
    "causal attention": (
        23, "float[n,4,w,8] q, float[n,2,w,8] k, float[n,2,w,8] v", "float[n,4,w,8] y", "",
        "y = Attention<is_causal=1>(q, k, v)",
    ),
    "short-time transform": (
        17, "float[n,40,1] x, float[8] window", "float[n,?,5,2] y", "int64 step = {3}",
        "y = STFT(x, step, window)",
    ),
    "inverse transform": (
        20, "float[n,6,3,2] x", "float[n,8,3,2] y", "int64 size = {8}, int64 axis = {1}",
        "y = DFT<inverse=1>(x, size, axis)",
    ),
    "plain recurrence of any length": (
        14, "float[w,n,3] x, float[2,4,3] a, float[2,4,4] r, float[2,8] b",
        "float[w,2,n,4] y, float[2,n,4] last", "",
        'y, last = RNN<hidden_size=4, direction="bidirectional">(x, a, r, b)',
    ),
    "gru that resets first": (
        14, "float[3,n,3] x, float[2,6,3] a, float[2,6,2] r, float[2,12] b",
        "float[3,2,n,2] y, float[2,n,2] last", "",
        """y, last = GRU<hidden_size=2, direction="bidirectional">
        (x, a, r, b)""",
    ),
    "short gru as pytorch has it": (
        14, "float[3,n,3] x, float[1,6,3] a, float[1,6,2] r, float[1,12] b", "float[3,1,n,2] y",
        "", "y = GRU<hidden_size=2, linear_before_reset=1>(x, a, r, b)",
    ),
    "lstm with other gates": (
        14, "float[3,2,3] x, float[1,8,3] a, float[1,8,2] r", "float[3,1,2,2] y",
        "int32[2] lengths = {3,1}",
        """y = LSTM<hidden_size=2, clip=0.9, input_forget=1,
        activations=["Softsign","Relu","Tanh"]>(x, a, r, , lengths)""",
    ),
    "loop that collects a sequence": (
        13, "float[n,2] x", "float[3,n,2] y", "int64 count = {3}, bool yes = {1}",
        """none = SequenceEmpty()
        last, all = Loop(count, yes, x, none) <body = g (int64 i, bool c, float[n,2] a,
            seq(float[n,2]) s) => (bool d, float[n,2] b, seq(float[n,2]) t) {
            d = Identity(c)  b = Sin(a)  t = SequenceInsert(s, b) }>
        y = ConcatFromSequence<axis=0, new_axis=1>(all)""",
    ),
    "loop that may stop early": (
        13, "float[3] x", "float[3] y", "int64 count = {6}, bool yes = {1}, float most = {9}",
        """y = Loop(count, yes, x) <body = g (int64 i, bool c, float[3] a) => (bool d, float[3] b) {
            b = Add(a, a)  size = ReduceL1<keepdims=0>(b)  d = Less(size, most) }>""",
    ),
    "scan backward": (
        16, "float[2] x, float[2,4] rows", "float[2] y, float[4,2] z", "",
        """y, z = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            body = g (float[2] a, float[2] row) => (float[2] b, float[2] c) {
            b = Add(a, row)  c = Mul(b, row) }>(x, rows)""",
    ),
    "branch": (
        20, "float[3] x", "float[3] y", "float zero = {0}",
        """total = ReduceSum<keepdims=0>(x)  c = Less(total, zero)
        y = If(c) <then_branch = a () => (float[3] p) { p = Gelu(x) },
            else_branch = b () => (float[3] q) { q = Gelu<approximate="tanh">(x) }>""",
    ),
}  # fmt: skip


def model_of(opset, inputs, outputs, constants, nodes):
    return parse(f"g ({inputs}) => ({outputs}) <{constants}> {{ {nodes} }}", opset)


@pytest.mark.parametrize("name", CASES)
def test_what_atc_lacks_is_said_in_what_it_has(name):
    _, changes = same_in_dialect(model_of(*CASES[name]))
    assert changes


def test_an_even_lrn_is_spelled_out():
    """onnxruntime runs none, so NumPy says what it is."""
    model = model_of(
        13, "float[1,5,2,2] x", "float[1,5,2,2] y", "", "y = LRN<size=2, alpha=3.0>(x)"
    )
    x = np.random.default_rng(0).normal(size=(1, 5, 2, 2)).astype(np.float32)
    after, _, objections = converted(read(model))
    squares = x * x + np.pad(x * x, [(0, 0), (0, 1), (0, 0), (0, 0)])[:, 1:]
    np.testing.assert_allclose(oracle(after, {"x": x})[0], x / (1 + 1.5 * squares) ** 0.75, 1e-5)
    assert objections == ((), ())


TRANSFORMS = "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"
ROUNDINGS = "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
SCALINGS = [
    ("1,2,5,6", "1,1,2,3"),
    ("1,2,5,6", "1,1,1.5,0.5"),
    ("n,2,h,w", "1,1,2,2"),
    ("1,2,h,w", "1,1,0.75,2.5"),
    ("1,2,w", "1,1,4"),
    ("1,5,6,2", "1,2,2,1"),
]


@pytest.mark.parametrize(("shape", "scales"), SCALINGS)
def test_every_nearest_resize_picks_the_same_elements(shape, scales):
    rank = shape.count(",") + 1
    for transform, rounding in itertools.product(TRANSFORMS, ROUNDINGS):
        node = f"""y = Resize<coordinate_transformation_mode="{transform}",
            nearest_mode="{rounding}">(x, , s)"""
        ends = f"float[{shape}] x", f"float[{','.join('?' * rank)}] y"
        same_in_dialect(model_of(13, *ends, f"float[{rank}] s = {{{scales}}}", node))


@pytest.mark.parametrize("shape", ["1,2,7,6", "n,2,h,w"])
@pytest.mark.parametrize(
    "attributes",
    [
        'mode="cubic", cubic_coeff_a=-0.5',
        'mode="cubic", exclude_outside=1',
        'mode="linear", coordinate_transformation_mode="half_pixel_symmetric"',
    ],
)
def test_a_resize_keeps_the_weights_that_atc_does_not_read(shape, attributes):
    node = f"y = Resize<axes=[3,2], {attributes}>(x, , s)"
    ends = f"float[{shape}] x", "float[?,?,?,?] y"
    same_in_dialect(model_of(19, *ends, "float[2] s = {1.75,0.75}", node))


def test_a_model_that_needs_nothing_keeps_its_opset_and_its_metadata():
    model = model_of(12, "float[n,3] x", "float[n,3] y", "", "y = Relu(x)")
    onnx.helper.set_model_props(model, {"classes": "cat,dog"})
    model.opset_import.add(domain="ai.onnx.ml", version=2)
    after, changes = same_in_dialect(model)
    assert [(each.domain, each.version) for each in after.opset_import] == [("", 12)]
    assert after.metadata_props == model.metadata_props
    assert rules(changes) == {"one_opset_import"}


def test_opset_18_is_taken_only_where_it_is_needed():
    model = model_of(21, "int32[4] x", "int32[4] y", "", "y = BitwiseNot(x)")
    assert same_in_dialect(model)[0].opset_import[0].version == 18


def test_gelu_and_rms_norm_are_spelled_as_atc_fuses_them():
    nodes = "[act] a = Gelu(x)  [norm] y = RMSNormalization(a, s)"
    after, changes = same_in_dialect(
        model_of(23, "float[n,8] x, float[8] s", "float[n,8] y", "", nodes)
    )
    gelu, norm = "Div Erf Add Mul Mul", "Pow ReduceMean Add Sqrt Div Mul"
    assert kinds(after) == f"{gelu} {norm}".split()
    assert [after.graph.node[at].name for at in (4, -1)] == ["act", "norm"]
    assert [change.nodes for change in changes] == [(), ("act",), ("norm",)]


def test_an_older_toolkit_gets_an_older_opset(tmp_path):
    (plugins := tmp_path / "opp/built-in/framework/onnx").mkdir(parents=True)
    (tmp_path / "opp/version.info").write_text("version_dir=5.1")
    spelled = ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"]
    keys = (f"ai.onnx::{opset}::{name}" for name in spelled for opset in (11, 12, 13))
    (plugins / "libops.so").write_text("\0".join(keys))
    ends = "float[n,8] x, float[8] s, float[8] b", "float[n,8] y"
    model = model_of(17, *ends, "", "y = LayerNormalization(x, s, b)")
    after, _ = same_in_dialect(model, cann=toolkit(tmp_path))
    assert (after.opset_import[0].version, kinds(after)) == (13, spelled)


def test_names_functions_and_constants_are_laid_out_as_the_parser_wants():
    model = parse("""
        g (float[2,2] x, float[2] shift = {1,2}) => (float[2,2] y, float[2] listed) {
            [x] a = local.twice(x)
            [same] b = Add(a, shift)
            [same] c = Add(b, sparse)
            [x] y = Neg(c)
            listed = Constant<value_floats=[1.0, 2.0]>()
        }
        <domain: "local", opset_import: ["" : 17]>
        twice (p) => (q) { [same] q = Add(p, p) }""")
    parts = np.array([5], np.float32), np.array([3])
    values, places = map(onnx.numpy_helper.from_array, parts, ("sparse", "places"))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 2]))
    after, changes, objections = converted(read(model))
    onnx.checker.check_model(after, full_check=True)
    assert objections == ((), ()) and not after.functions
    assert [x.name for x in after.graph.input] == ["x"]
    y, listed = oracle(after, {"x": np.ones((2, 2), np.float32)})
    assert (y.tolist(), listed.tolist()) == ([[-3, -4], [-3, -9]], [1, 2])
    assert rules(changes) >= {
        "duplicate_names", "initializer_inputs", "no_functions", "sparse_initializers",
    }  # fmt: skip


def test_the_given_graph_is_left_alone():
    graph = mspy.infer(read(model_of(*CASES["branch"])))
    before = str(graph)
    converted(graph)
    assert (str(graph), graph.opset) == (before, 20)


def test_a_loop_of_unknown_length_stays_and_all_else_is_mended():
    nodes = """[turns] a = Loop(count, , x) <body = g (int64 i, bool c, float[3] p)
        => (bool d, float[3] q) { d = Identity(c)  q = Gelu(p) }>  y = Gelu(a)"""
    model = model_of(20, "float[3] x, int64 count", "float[3] y", "", nodes)
    after, _, (refusals, _) = converted(read(model))
    assert [each.nodes for each in refusals] == [("turns",)]
    inputs = {"x": np.ones(3, np.float32), "count": np.array(2)}
    np.testing.assert_allclose(oracle(after, inputs), oracle(model, inputs), 1e-5)


def test_a_node_that_no_parsed_opset_holds_keeps_the_file_valid():
    ends = "float[1,1,2,2,2] x, float[1,1,1,1,3] at", "float[1,1,1,1,1] y"
    after, changes, _ = converted(read(model_of(20, *ends, "", "[deep] y = GridSample(x, at)")))
    onnx.checker.check_model(after, full_check=True)
    assert [(change.rule, change.nodes) for change in changes] == [("opset_kept", ("deep",))]


def test_four_bit_weights_are_dequantised():
    model = model_of(21, "float[4] x", "float[4] y", "float s = {0.5}",
        "w = DequantizeLinear(packed, s)  y = Add(x, w)")  # fmt: skip
    packed = onnx.helper.make_tensor("packed", onnx.TensorProto.INT4, [4], [-8, -1, 0, 7])
    model.graph.initializer.append(packed)
    after, _, (refusals, _) = converted(read(model))
    assert not refusals
    assert oracle(after, {"x": np.zeros(4, np.float32)})[0].tolist() == [-4, -0.5, 0, 3.5]


@pytest.mark.parametrize("shape", ["1,3,4,5", "n,3,h,w", "1,n,4,5", "1,3,1,1"])
def test_what_a_310b_got_wrong_is_rewritten_there_alone(shape):
    nodes = """p = Pad(x, pads)  a = Add(p, one)  y = Resize<mode="linear">(a, , s)"""
    constants = "int64[8] pads = {0,1,0,0,0,2,1,0}, float[4] s = {1,1,2,3}, float one = {1}"
    model = model_of(13, f"float[{shape}] x", "float[?,?,?,?] y", constants, nodes)
    after, changes = same_in_dialect(model, "Ascend310B4")
    assert "Resize" not in kinds(after)
    assert sum("no device has confirmed" in change.message for change in changes) == 2
    assert same_in_dialect(model, "Ascend310P3")[1] == []


POSITIONS = """real = Greater(ids, one)  mask = Cast<to=7>(real)  [count] seen = CumSum({}, one)
    [shift] a = Mul(seen, factor)  y = Neg(a)"""


@pytest.mark.parametrize(
    ("length", "counted", "factor", "moved"),
    [
        ("9", "mask", 3, {"count", "shift", "Neg_4"}),
        ("9", "mask", 2**29, {"count"}),
        ("w", "mask", 3, {"count"}),
        ("9", "ids", 3, set()),
    ],
)
def test_int64_leaves_the_ai_cpu_only_where_int32_provably_holds_it(length, counted, factor, moved):
    ends = f"int64[2,{length}] ids", f"int64[2,{length}] y"
    constants = f"int64 one = {{1}}, int64 factor = {{{factor}}}"
    after, changes = same_in_dialect(model_of(14, *ends, constants, POSITIONS.format(counted)))
    assert {name for each in changes if each.rule == "ai_cpu" for name in each.nodes} == moved
    assert kinds(after).count("Cast") == (2 if moved else 0)


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend310B4"])
@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32"])
def test_quotients_and_remainders_stay_exact_on_the_chip(dtype, soc):
    nodes = "w = Cast<to=7>(x)  q = Div(w, seven)  n = Cast<to=6>(x)  r = Mod<fmod=1>(n, three)"
    ends = f"{dtype}[4096] x", "int64[4096] q, int32[4096] r"
    model = model_of(13, *ends, "int64 seven = {7}, int32 three = {3}", nodes)
    x = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 4096, dtype)
    program = mspy.compile(read(converted(read(model), soc)[0]), soc_version=soc)
    np.testing.assert_array_equal(list(program.run([x]).values()), oracle(model, {"x": x}))


@pytest.mark.parametrize(("dividend", "widened"), [("x", True), ("small", False)])
def test_int32_is_divided_in_int64_unless_the_core_provably_gets_it_right(dividend, widened):
    nodes = f"small = Clip(x, zero, most)  y = Div({dividend}, three)"
    constants = "int32 zero = {0}, int32 most = {16777216}, int32 three = {3}"
    model = model_of(13, "int32[4096] x", "int32[4096] y", constants, nodes)
    after, changes = same_in_dialect(model)
    assert any(each.rule == "integer_division" for each in changes) == widened
    x = np.random.default_rng(0).integers(-(2**25), 2**25, 4096, np.int32)
    np.testing.assert_array_equal(
        mspy.compile(read(after)).run([x])["y"], oracle(model, {"x": x})[0]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("MSPY_RANDOM_GRAPHS", "60"))))
def test_a_random_graph_keeps_its_results(seed):
    graph = RandomGraph(seed, rounds=False)
    after, _, _ = converted(read(graph.model), "Ascend310B4")
    onnx.checker.check_model(after, full_check=True)
    for feed in runnable(graph.model, graph.feeds()):
        for result, expected in zip(oracle(after, feed), oracle(graph.model, feed), strict=True):
            np.testing.assert_allclose(result, expected, 1e-4, 1e-4, strict=True)


def test_the_palm_detector_stays_small_on_a_310b():
    path = Path("../shared/corpus/device/palm_lite.onnx")
    if not (path := Path(__file__).parents[2] / path).exists():
        pytest.skip("needs ../shared")
    model = onnx.load(path)
    after, _, objections = converted(read(model), "Ascend310B4")
    image = {model.graph.input[0].name: np.random.default_rng(0).random((1, 192, 192, 3), "f")}
    for result, expected in zip(oracle(after, image), oracle(model, image), strict=True):
        np.testing.assert_allclose(result, expected, 1e-4, 1e-4)
    assert objections == ((), ())
    assert len(after.graph.node) <= 1.3 * len(model.graph.node)


@pytest.mark.parametrize(
    "name",
    [
        *("2.0/bilinear", "2.0/counted_loop", "2.0/layer_norm", "2.0/open_dims", "2.10/mint_net"),
        *("layers/convolutions", "layers/elementwise", "layers/indexing", "layers/resizing"),
    ],
)
def test_mindir_comes_out_as_onnx(name):
    graph = mspy.load(MINDIR / f"{name}.mindir")
    after, _, objections = converted(mspy.simplify(graph))
    onnx.checker.check_model(after, full_check=True)
    assert objections == ((), ())
    inputs = dict(
        zip(
            (x.name for x in graph.inputs),
            np.load(MINDIR / f"{name}.inputs.npz").values(),
            strict=True,
        )
    )
    for result, expected in zip(
        oracle(after, inputs), mspy.run(graph, inputs).values(), strict=True
    ):
        np.testing.assert_allclose(result, expected, 1e-4, 1e-4)


def test_a_model_that_writes_its_parameters_is_left_for_the_parser_to_refuse():
    graph, cann, chip = mspy.load(MINDIR / "2.0/stateful.mindir"), toolkit(), chip_named("310P3")
    refusals, _ = examine(in_dialect(graph, chip, cann).graph, cann, chip)
    assert [each.rule for each in refusals] == ["no_onnx_form"]


def test_none_of_a_sample_of_onnxs_node_tests_comes_out_different():
    cases = random.Random(0).sample(node_tests(), 120)
    cases += filter(None, map(with_constant_settings, cases[:60]))
    outcomes = [(case.name, *outcome(case)[:2]) for case in cases]
    assert [each for each in outcomes if each[1] == "different"] == []
    assert sum(kind == "acceptable and equal" for _, kind, _ in outcomes) > 0.7 * len(cases)
