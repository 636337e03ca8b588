"""trace, mspy.ops, parameters, control flow, users' operators, and what a graph turns into."""

import collections
import re
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import laws

import mspy
from mspy import ops
from mspy.primitives.contract.op import DECLARED
from mspy.support.errors import ModelWarning

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
Pair = collections.namedtuple("Pair", "low high")


@pytest.fixture
def registry():
    """Forgets the operators that a test registers."""
    before = dict(DECLARED)
    yield
    DECLARED.clear()
    DECLARED.update(before)


def test_inputs_and_outputs_are_named_after_the_trees():
    def fn(layer, x, mode, *, shift):
        assert mode == "fast"
        return {"y": x @ layer["w"][0] + shift, "range": Pair(x.min(), x.max())}

    graph = mspy.trace(fn, {"w": [X.T]}, X, "fast", shift=1.0)
    assert [x.name for x in graph.inputs] == ["layer_w_0", "x", "shift"]
    assert graph.output_names == ["y", "range_low", "range_high"]
    laws.assert_same(laws.run(graph, [X.T, X, 2.0]), [X @ X.T + 2, X.min(), X.max()])


def test_constants_are_what_they_were_when_traced():
    weights = np.ones(3, np.float32)
    graph = mspy.trace(lambda x: x * weights, X)
    weights[:] = 0
    laws.assert_same(laws.run(graph, [X]), [X])


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "mspy.ops.cond"),
        (lambda x: max(x[0, 0], 0), "mspy.ops.cond"),
        (lambda x: float(x[0, 0]), "no value until it runs"),
        (lambda x: np.array([x, x]), "np.stack"),
        (lambda x: X[x.argmax()], "ops.take"),
        (lambda x: np.fft.fft(x), "numpy.fft.fft cannot be traced"),
        (lambda x: np.sum(x, out=np.zeros(())), "cannot hold traced values"),
        (lambda x: np.add.at(np.zeros(3), 0, x[0, 0]), "cannot hold traced values"),
        (lambda x: np.std(x, mean=0), "unexpected keyword argument 'mean'"),
        (lambda x: x[2], "out of range"),
        (lambda x: x + X.T, "do not broadcast"),
        (lambda x: x.astype(int).__iadd__(0.5), "in place"),
        (lambda x: "text", "not an array of numbers"),
        (lambda x: ops.cond(x > 0, lambda: x, lambda: x), "has the shape"),
        (lambda x: ops.cond(x.any(), lambda: x, lambda: (x, x)), "does not match"),
        (lambda x: ops.while_loop(np.any, np.transpose, x), "keep its dtype and shape"),
        (lambda x: ops.assign(x, 1), "only a parameter"),
    ],
)
def test_what_cannot_be_traced_says_why(fn, message):
    with pytest.raises(mspy.Error, match=re.escape(message)):
        mspy.trace(fn, X)


def test_an_array_that_could_not_take_a_tracer_is_not_read_again():
    def fn(x, read):
        table = np.zeros((2, 3))
        row = table[0]
        row += x
        return row * table[read]

    assert mspy.run(mspy.trace(lambda x: fn(x, 1), np.ones(3)), [np.ones(3)])["output"].sum() == 0
    with pytest.raises(mspy.Error, match="under another name"):
        mspy.trace(lambda x: fn(x, 0), np.ones(3))


def test_a_misspelt_attribute_is_not_taken_for_an_idle_one():
    x = np.ones((1, 1, 4, 4), np.float32)
    assert ops.MatMul(input_names=["a", "b"], transposeb=False)(x[0, 0], x[0, 0]).shape == (4, 4)
    for call in (
        lambda: ops.MatMul(transpose_B=True)(x[0, 0], x[0, 0]),
        lambda: ops.Conv2D(1, 1, padmode="same")(x, x[..., :1, :1]),
        lambda: ops.Softmax(dim=0)(x),
    ):
        with pytest.raises(mspy.Error, match="has no attribute"):
            call()


def test_numpy_cannot_size_an_array_by_a_symbol():
    with pytest.raises(mspy.Error, match=r"ops\.zeros"):
        mspy.trace(lambda x: np.zeros(x.shape), mspy.TensorType(np.float32, [mspy.symbol("n")]))


def test_a_tracer_does_not_outlive_its_function():
    kept = []
    mspy.trace(lambda x: kept.append(x) or x, X)
    with pytest.raises(mspy.Error, match="outside the function that made it"):
        mspy.trace(lambda x: x + kept[0], X)


def test_a_long_chain_of_views_needs_no_recursion():
    def fn(x):
        view = x = x.copy()
        for _ in range(1500):
            view = view.T
        view[0] = 7
        return x

    laws.assert_same(laws.run(mspy.trace(fn, X), [X]), [fn(X)])


def newton(x):
    def step(state):
        return {"root": (state["root"] + x / state["root"]) / 2, "trips": state["trips"] + 1}

    def far(state):
        return abs(state["root"] ** 2 - x).max() > 1e-4

    state = ops.while_loop(far, step, {"root": 1.0, "trips": 0})
    return state["root"] * ops.cond(state["trips"] > 3, lambda: 1.0, lambda: -1.0), state["trips"]


def running_sums(x):
    def step(i, sums):
        sums = sums.copy()
        sums[i] += sums[i - 1]
        return sums

    return (ops.fori_loop(1, x.shape[0], step, x),)


@pytest.mark.parametrize("fn", [newton, running_sums])
def test_control_flow_runs_alike_everywhere(fn, tmp_path):
    graph = mspy.trace(fn, mspy.TensorType(np.float32, [mspy.symbol("n")]))
    mspy.save(graph, tmp_path / "g.onnx")
    mspy.save(graph, tmp_path / "g.mindir")
    onnx.checker.check_model(tmp_path / "g.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "g.onnx")
    for x in np.float32([2, 900, 5]), np.float32([1.1]):
        expected = list(map(np.asarray, fn(x)))
        laws.assert_same(laws.run(graph, [x]), expected)
        laws.assert_same(session.run(None, {"x": x}), expected)
        laws.assert_same(laws.run(mspy.load(tmp_path / "g.mindir"), [x]), expected)


def test_parameters_keep_their_state_and_reads_keep_their_place():
    total = mspy.Parameter(np.zeros(3, np.float32), "total")

    def fn(x):
        before = total + 0
        ops.cond(x[0] < 0, lambda: ops.assign_sub(total, x), lambda: ops.assign_add(total, x))
        total[0] = 9
        return before, total * 1

    graph = mspy.trace(fn, X[0])
    assert not total.value.any()
    assert [y.tolist() for y in laws.run(graph, [X[0]])] == [[0, 0, 0], [9, 1, 0]]
    assert [y.tolist() for y in laws.run(graph, [X[1]])] == [[9, 1, 0], [9, 3, 3]]
    assert total.value.tolist() == [9, 3, 3]


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (ops.relu, np.maximum(X, 0)),
        (lambda x: ops.softmax(x, axis=0), np.exp(X) / np.exp(X).sum(0)),
        (lambda x: ops.reduce_sum(x, 1, keep_dims=True), X.sum(1, keepdims=True)),
        (lambda x: ops.ReduceMax(True)(x, 0), X.max(0, keepdims=True)),
        (lambda x: ops.BatchMatMul(False, True)(x[None], x[None]), (X @ X.T)[None]),
        (lambda x: ops.bias_add(x, x[0]), X + X[0]),
        (lambda x: ops.Concat(1)((x, x)), np.hstack([X, X])),
        (lambda x: ops.linear(x, X, X[:, 0]), X @ X.T + X[:, 0]),
        (lambda x: ops.conv1d(x[None], np.ones((1, 2, 1))), X.sum(0)[None, None]),
        (lambda x: ops.max_pool2d(x[None, None], 2), np.float32([[[[2]]]])),
        (lambda x: ops.layer_norm(x, eps=0.0), (X - X.mean(1, keepdims=True)) / X[0].std()),
        (lambda x: ops.one_hot(x.argmax(1), 3), np.float32([[0, 0, 1]] * 2)),
        (lambda x: ops.MatrixInverse(True)(x[:, :2]), np.linalg.inv(X[:, :2].T)),
    ],
)
def test_ops_work_on_arrays_and_on_tracers(fn, expected):
    laws.assert_same([fn(X), *laws.run(mspy.trace(fn, X), [X])], [expected] * 2)


def test_every_listed_name_resolves():
    assert all(callable(getattr(ops, name)) for name in dir(ops))
    with pytest.raises(AttributeError, match="did you mean `softmax`"):
        ops.sofmax(X)


def test_an_operator_of_ones_own_runs_maps_and_saves(registry, tmp_path):
    @ops.register("Softshrink", elementwise=True)
    def softshrink(x, *, threshold=0.5):
        return np.sign(x) * np.maximum(abs(x) - threshold, 0)

    graph = mspy.trace(lambda x: softshrink(x, threshold=1.5), X)
    mspy.save(graph, tmp_path / "g.onnx")
    (node,) = onnx.load(tmp_path / "g.onnx").graph.node
    assert (node.domain, node.op_type) == ("custom", "Softshrink")
    expected = np.float32([[-0.5, 0, 0], [0, 0.5, 1.5]])
    laws.assert_same(laws.run(mspy.load(tmp_path / "g.onnx"), [X]), [expected])
    mapped = mspy.vmap(graph)
    assert len(mapped) == 1
    laws.assert_same(laws.run(mapped, [X[None]]), [expected[None]])


def test_a_batching_rule_of_ones_own(registry):
    def rule(inputs, axes):
        return mirror(np.moveaxis(inputs[0], axes[0], 0)), 0

    mirror = ops.register("Mirror", lambda x: x[..., ::-1], batch=rule)
    graph = mspy.trace(mspy.vmap(mirror, 1), X)
    assert len(graph) == 2
    laws.assert_same(laws.run(graph, [X]), [X.T[:, ::-1]])


@pytest.mark.parametrize("size", [3, 40, "n"])
def test_the_general_rule_takes_any_inputs_and_outputs_and_warns_once(registry, size):
    def kernel(*xs):
        return sum(xs), np.argmax(xs[0])

    both = ops.register("Both", kernel, infer=lambda x, *_: (x, mspy.TensorType(np.int64, ())))
    sample = mspy.trace(lambda a, b, c: both(both(a, b, c)[0], a), X[0], X[0], X[0])
    with pytest.warns(ModelWarning, match="Both") as caught:
        graph = mspy.vmap(sample, (1, None, 0), axis_size=size)
    assert len(caught) == 1
    a, c = np.random.default_rng(0).random((2, 3 if size == "n" else size, 3), np.float32)
    total = a + X[0] + c
    laws.assert_same(laws.run(graph, [a.T, X[0], c]), [total + a, total.argmax(1)])


def test_a_kernel_is_held_to_its_type(registry):
    with pytest.raises(mspy.Error, match="register it with an `infer`"):
        ops.register("Total", lambda x: x.sum())(X)
    with pytest.raises(mspy.Error, match="already"):
        ops.register("Add", np.add)


def test_graphviz_has_every_node_edge_and_branch():
    graph = mspy.trace(lambda x: ops.cond(x.any(), np.exp, np.sin, x), X)
    graph.nodes[0].name = 'a "quoted" \\ name'
    dot = mspy.to_dot(graph)
    assert (dot.count("subgraph cluster_"), dot.count("->")) == (2, 10)
    assert all(word in dot for word in ("Exp", "Sin", "float32[2, 3]", r"\"quoted\" \\ name"))
    if shutil.which("dot"):
        subprocess.run(["dot", "-Tsvg"], input=dot.encode(), check=True, capture_output=True)


def test_a_fault_of_ours_is_not_blamed_on_the_traced_function(monkeypatch):
    rows = mspy.TensorType(np.float32, [mspy.symbol("n"), 4])
    for misuse in np.eye, np.sqrt, range:
        with pytest.raises(mspy.Error, match="symbolic dim has no value"):
            mspy.trace(lambda x, misuse=misuse: misuse(x.shape[0]), rows)
    with pytest.raises(mspy.Error, match="cannot be traced"):
        mspy.trace(lambda x: np.pad(x, 1, "mean", stat_length=1), rows)

    # Broken insides, whose errors mention a dim and a keyword that the caller never gave.
    for broken in rows.shape[0], lambda *_: (lambda: None)(stray=1):
        monkeypatch.setattr("mspy.frontend.numpy.shaping.bind", broken)
        with pytest.raises(TypeError) as raised:
            mspy.trace(np.transpose, rows)
        assert not isinstance(raised.value, mspy.Error)
