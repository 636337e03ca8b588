"""Models whose data decides something: branches, trips, sizes, indices, draws and state."""

import numpy as np
import onnx
import pytest
from helpers.onnx_text import parse, read

import mspy

NORM = """[square] s = Mul(x, x)  [mean] m = ReduceMean<axes = [1]>(s)
    [root] r = Sqrt(m)  [divide] t = Div(x, r)"""
KEPT = ["square", "mean", "root", "divide"]
CALM = np.random.default_rng(0).standard_normal((4, 64)).astype("f")
WILD = CALM * 4000
BRANCHED = f"""g (float[4,64] x, bool c) => (y) {{
    y = If(c) <then_branch = a () => (float[4,64] t) {{ {NORM} }},
               else_branch = b () => (float[4,64] e) {{ [other] e = Neg(x) }}> }}"""
CALLED = f"""g (float[4,64] x) => (y) {{ y = local.F(x) }}
    <domain: "local", opset_import: ["" : 17]> F (x) => (t) {{ {NORM} }}"""


def graph_of(text):
    return read(parse(text))


def test_a_branch_is_diagnosed_and_one_that_no_sample_takes_is_unreached():
    graph = graph_of(BRANCHED)
    report = mspy.check(graph, [{"x": WILD, "c": False}, {"x": WILD, "c": True}], fix=True)
    assert [sample.accurate for sample in report.samples] == [True, False]
    assert (report.finding.node, report.overflows[0].harmful) == ("square", True)
    assert report.passed_with_fix and report.keep_dtype[:4] == [
        f"If_0_0_then_branch/{name}" for name in KEPT
    ]
    report = mspy.check(graph, {"x": WILD}, bind={"c": False})
    assert [node.node for node in report.nodes if node.place == "unreached"] == KEPT
    within = {node.node: node.within for node in report.nodes}
    assert (within["square"], within["other"]) == ("If_0/then_branch", "If_0/else_branch")


def branching(condition, inputs="", other="e = Neg(x)"):
    return graph_of(
        f"""g (float[n,64] x{inputs}) => (y) <float zero = {{0}}, int64 none = {{0}}> {{ {condition}
        [fork] y = If(c) <then_branch = a () => (t) {{ {NORM} }},
                          else_branch = b () => (e) {{ {other} }}> }}"""
    )


PEAK = "peak = ReduceMax<keepdims = 0>(x)"
ROWS = "dims = Shape(x)  rows = Gather(dims, none)  c = Greater(rows, none)"
FOUND = "at = NonZero(x)  count = Size(at)  c = Greater(count, none)"
RATE = "c = Greater(rate, none)", ", int64 rate"
RELAYED = f"""{PEAK}  d = Greater(peak, zero)
    c = If(d) <then_branch = p () => (u) <bool yes = {{1}}> {{ u = Identity(yes) }},
               else_branch = q () => (v) <bool no = {{0}}> {{ v = Identity(no) }}>"""
UNFIT = "w = Constant<value_floats = [1.0, 2.0]>()  e = MatMul(w, x)"


@pytest.mark.parametrize(
    ("model", "options", "passes"),
    [
        ([f"{PEAK}  c = Greater(peak, zero)"], {}, False),
        ([f"{PEAK}  c = Greater(peak, zero)", "", "e = Identity(x)"], {}, True),
        ([f"{PEAK}  c = Greater(peak, zero)", "", UNFIT], {}, True),
        ([FOUND], {}, False),
        ([RELAYED], {}, False),
        (["r = RandomUniform<shape = [1]>()  c = Greater(r, zero)"], {}, False),
        ([ROWS], {}, True),
        (RATE, {}, False),
        (RATE, {"bind": {"rate": 16}}, True),
    ],
)
def test_a_branch_that_other_inputs_could_take_must_be_emulated(model, options, passes):
    sample = {"x": CALM} | ({"rate": 16} if model is RATE and not options else {})
    report = mspy.check(branching(*model), sample, **options)
    assert report.samples[0].accurate and report.verdict == ("PASS" if passes else "NO VERDICT")
    assert passes or (report.finding.code, report.finding.node) == ("unreached", "fork")


def test_a_range_of_shapes_can_lead_to_a_branch():
    graph = branching(
        """dims = Shape(x)  rows = Gather(dims, none)  three = Constant<value_int = 3>()
        d = Equal(rows, three)  c = Not(d)"""
    )
    report = mspy.check(graph, {"x": CALM}, "Ascend910B2", input_shape="x:1~4,64")
    assert report.verdict == "NO VERDICT"


def test_a_fix_must_cover_each_branch_that_can_be_taken():
    graph = branching(*RATE)
    report = mspy.check(graph, {"x": WILD, "rate": 16}, fix=True)
    assert (report.verdict, report.passed_with_fix) == ("FAIL", False)
    assert "--bind rate=" in report.fix.basis
    assert mspy.check(graph, {"x": WILD}, bind={"rate": 16}, fix=True).passed_with_fix
    assert mspy.check(graph, [{"x": CALM, "rate": rate} for rate in (16, 0)]).passed


def test_the_ai_cpu_is_named_in_a_branch_that_is_reached_late():
    graph = branching(*RATE, "k = Constant<value_ints = [64]>()  [sort] e, at = TopK(x, k)")
    report = mspy.check(graph, [{"x": CALM, "rate": rate} for rate in (16, 0)])
    assert [each.node for each in report.aicpu] == ["sort"]


def test_a_loop_that_made_no_trip_must_be_emulated():
    graph = graph_of(
        """g (float[4,64] x, int64 n) => (y) {
            y = Loop<body = b (int64 i, bool c, float[4,64] a) => (bool d, float[4,64] o) {
                d = Identity(c)  o = Mul(a, a) }>(n, "", x) }"""
    )
    assert mspy.check(graph, {"x": CALM, "n": 0}).accurate is None
    assert mspy.check(graph, {"x": CALM}, bind={"n": 0}).accurate


@pytest.mark.parametrize("inlined", [False, True])
def test_a_function_is_diagnosed_and_mended(inlined):
    graph = mspy.simplify(graph_of(CALLED), inline_functions=inlined)
    report = mspy.check(graph, [WILD], fix=True)
    assert report.finding.node.endswith("square") and report.overflows[0].harmful
    assert not report.passed and report.passed_with_fix


TURNED = {
    "branch": """<float limit = {2048.5}> { [compare] c = Greater(x, limit)
        [turn] y = If(c) <then_branch = a () => (float t) { t = Neg(x) },
                          else_branch = b () => (float e) { e = Abs(x) }> }""",
    "count": """<int64 zero = {0}, int64 one = {1}> {
        twice = Add(x, x)  n = Cast<to = 7>(twice)  [turn] y = Range(zero, n, one) }""",
    "trips": """<float base = {2046}, float gain = {2}> {
        few = Sub(x, base)  n = Cast<to = 7>(few)
        [turn] y = Loop<body = b (int64 i, bool c, float a) => (bool d, float o) {
            d = Identity(c)  o = Mul(a, gain) }>(n, "", gain) }""",
}


@pytest.mark.parametrize("what", TURNED)
def test_a_decision_that_rounding_turns_is_a_finding_with_a_fix(what):
    graph, x = graph_of(f"g (float x) => (y) {TURNED[what]}"), [{"x": 2049.0}, {"x": 2048.0}]
    report = mspy.check(graph, x, fix=True)
    assert (report.verdict, [each.node for each in report.divergences]) == ("FAIL", ["turn"])
    assert report.passed_with_fix and mspy.check(graph, x, keep_dtype=report.keep_dtype).accurate


def test_an_index_that_rounding_spoils_is_a_finding_with_a_fix():
    graph = graph_of(
        """g (float[1,4096] x, float[64] table) => (y) <float width = {64}> {
            k = ArgMax<axis = 1>(x)  f = Cast<to = 1>(k)  d = Div(f, width)  g = Floor(d)
            row = Cast<to = 7>(g)  [pick] y = Gather(table, row) }"""
    )
    report = mspy.check(graph, [np.eye(1, 4096, 4095, "f"), CALM[0]], fix=True)
    assert (report.finding.code, report.finding.node) == ("fp16-index", "pick")
    assert report.passed_with_fix


@pytest.mark.parametrize(
    "body",
    [
        "n = RandomNormalLike(x)  y = Add(x, n)",
        "p = Sigmoid(x)  y = Bernoulli(p)",
        "y = Dropout(x, half, on)",
    ],
)
def test_both_sides_draw_the_same_noise(body):
    graph = graph_of(
        f"g (float[n,64] x) => (y) <float half = {{0.5}}, bool on = {{1}}> {{ {body} }}"
    )
    assert mspy.check(graph, [np.tile(CALM, (400, 1))]).passed


def test_a_reference_that_is_not_finite_gives_no_verdict():
    graph = graph_of("g (float[4,64] x) => (y) { s = Mul(x, x)  [log] l = Log(x)  y = Add(s, l) }")
    report = mspy.check(graph, [CALM], fix=True)
    assert (report.verdict, report.accurate, report.passed_with_fix) == ("NO VERDICT", None, False)
    assert (report.finding.code, report.finding.node) == ("reference-not-finite", "log")
    report = mspy.check(graph, [{"x": abs(WILD)}, {"x": CALM}], fix=True)
    assert (report.verdict, report.passed_with_fix) == ("FAIL", False)
    assert "cannot judge `sample 1`" in report.fix.basis


def test_a_reference_that_float32_does_not_settle_gives_no_verdict():
    graph = graph_of(
        """g (float[4,64] x) => (y) <float k = {1e8}> {
            p = Softmax(x)  a = Mul(p, k)  b = Mul(a, k)  y = Sin(b) }"""
    )
    report = mspy.check(graph, [CALM])
    assert (report.verdict, report.finding.code) == ("NO VERDICT", "reference-unstable")


def test_a_float16_file_is_held_against_float32():
    graph = graph_of(f"g (float16[4,64] x) => (t) {{ {NORM} }}")
    report = mspy.check(graph, [WILD.astype("f2")], "Ascend910B2")
    assert (report.verdict, report.finding.node) == ("FAIL", "square")


def test_a_model_unlike_its_reference_is_not_blamed_on_the_chip():
    model, other = (graph_of(f"g (float[4,64] x) => (y) {{ y = {f}(x) }}") for f in ("Sin", "Cos"))
    assert mspy.check(model, [CALM], reference=model).passed
    assert mspy.check(model, [CALM], reference=other).finding.code == "unlike-reference"


def test_in_a_stream_each_side_feeds_on_its_own_state():
    graph = graph_of("g (float[1,8] x, float[1,8] total) => (next) { [sum] next = Add(total, x) }")
    steps = [{"x": np.full((1, 8), size, "f")} for size in [2048] + [0.99] * 130]
    report = mspy.check(graph, steps, feedback={"next": "total"})
    assert report.verdict == "FAIL" and report.finding.node == "sum"
    assert [each.accurate for each in report.samples].index(False) == 109  # 108 / 2156 > 0.05.
    report = mspy.check(
        graph, [{"x": np.full((1, 8), 3e4, "f")}] * 4, feedback={"next": "total"}, fix=True
    )
    assert (report.pass_rate, report.keep_dtype) == (0.5, ["sum"])


def test_a_decoder_needs_only_its_ids():
    graph = graph_of(
        """g (int64[1,s] input_ids, int64[1,t] attention_mask, int64[1,s] position_ids,
              float[1,1,p,1] past) => (present, seen) <int64[2] axes = {1, 3}> {
            ids = Add(input_ids, position_ids)  f = Cast<to = 1>(ids)  new = Unsqueeze(f, axes)
            [join] present = Concat<axis = 2>(past, new)
            [count] seen = ReduceSum(attention_mask) }"""
    )
    prompts = [{"input_ids": np.int64([[5, 5, 5]])}, {"input_ids": np.int64([[9]])}]
    for feedback, last, length in (None, 9, 3), ({"present": "past"}, 12, 4):
        report = mspy.check(graph, prompts, feedback=feedback)
        highs = {node.node: node.high for node in report.nodes}
        assert report.passed and highs["join"] == last and highs["count"] == length


@pytest.mark.parametrize(
    "tail",
    [
        "SequenceConstruct(t, x)",
        "SplitToSequence(t)",
        "Optional(t)",
        f"ai.onnx.ml.ZipMap<classlabels_int64s = {list(range(64))}>(t)",
    ],
    ids=lambda tail: tail[:17],
)
def test_an_output_that_is_no_tensor_gets_numbers_and_cannot_be_compiled(tail):
    model = parse(f"g (float[4,64] x) => (y) {{ {NORM}  [pack] y = {tail} }}")
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    reports = [mspy.check(read(model), [x]) for x in (CALM, WILD)]
    assert [(each.accurate, each.passed) for each in reports] == [(True, False), (False, False)]
    assert [each.node for each in reports[0].unsupported] == ["pack"]


@pytest.mark.parametrize(
    ("kind", "value"), [("seq(float[4,64])", [CALM]), ("string[1]", np.array(["a"], object))]
)
def test_an_input_that_no_program_takes_is_named(kind, value):
    with pytest.raises(mspy.Error, match="the input `q`"):
        mspy.check(graph_of(f"g ({kind} q) => (y) {{ y = Identity(q) }}"), {"q": value})


def test_a_graph_that_was_not_emulated_cannot_pass():
    graph = graph_of(
        f"""g (float[4,64] z) => (y) {{ q = SequenceConstruct(z, z)
            [map] p = SequenceMap<body = b (float[4,64] x) => (float[4,64] t) {{ {NORM} }}>(q)
            y = ConcatFromSequence<axis = 0>(p) }}"""
    )
    report = mspy.check(graph, [WILD])
    assert (report.passed, report.accurate, report.unsupported[0].node) == (False, None, "map")


def test_empty_batches_and_scalars():
    graph = graph_of(f"g (float[n,64] x) => (t, p) {{ {NORM}  p = Softmax(t) }}")
    report = mspy.check(graph, [{"x": CALM[:0]}, {"x": WILD}], fix=True)
    assert [each.accurate for each in report.samples] == [True, False] and report.passed_with_fix
    graph = graph_of("g (float x) => (float y) { s = Mul(x, x)  y = Sqrt(s) }")
    assert [mspy.check(graph, [np.float32(x)]).passed for x in (3, 300)] == [True, False]


def test_traced_graphs_and_mindir(tmp_path):
    small = np.full(64, 1e-4, "f")
    assert mspy.check(mspy.trace(lambda x: np.expm1(x), small), [small]).passed
    traced = mspy.trace(lambda x: mspy.ops.fori_loop(0, 2, lambda _, x: np.sqrt(x * x), x), WILD)
    mspy.save(traced, tmp_path / "m.mindir")
    for graph in traced, mspy.load(tmp_path / "m.mindir"):
        report = mspy.check(graph, [WILD], fix=True)
        assert (report.finding.code, report.passed_with_fix) == ("fp16-overflow", True)


def test_a_grouped_convolution_may_compute_its_weights():
    text = "g (float[1,2,5,5] x, float[2,1,3,3] w) => (y) { y = Conv<group = 2>(x, w) }"
    assert mspy.check(graph_of(text)).passed


def test_t5_inside_a_branch_is_diagnosed(corpus):
    model = onnx.load(corpus("onnx/t5_encoder.onnx"))
    graph, (output,) = model.graph, model.graph.output
    branch = onnx.helper.make_graph(graph.node, "branch", [], [output])
    choice = onnx.helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    del graph.node[:], graph.value_info[:]
    graph.node.append(choice)
    graph.input.append(onnx.helper.make_tensor_value_info("c", onnx.TensorProto.BOOL, []))
    output.name = "y"
    inputs = dict(np.load(corpus("onnx/t5_encoder.inputs.npz")))
    report = mspy.check(read(model), inputs, bind={"c": True})
    assert "block.1/layer.0/layer_norm/Pow" in report.finding.node
