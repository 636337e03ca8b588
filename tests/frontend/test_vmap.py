"""vmap equals a loop, for every operator and through control flow."""

import warnings

import numpy as np
import onnxruntime
import pytest
from helpers import laws
from helpers.calls import Call, all_calls, floats, ints
from helpers.onnx_text import onnx_bytes

import mspy
from mspy import ops
from mspy.frontend.vmap.rebatch import free_batch
from mspy.ir import Graph, TensorType
from mspy.parallel.threads import run_ranks
from mspy.primitives.builder import Builder
from mspy.primitives.contract.op import Op
from mspy.primitives.contract.registry import operators
from mspy.primitives.control import sequence
from mspy.primitives.control.flow import Loop
from mspy.primitives.math.arithmetic import Add
from mspy.primitives.nn.recurrent import GRU, LSTM, RNN
from mspy.primitives.tensor import collectives
from mspy.primitives.tensor.shape import ExpandDims, Squeeze
from mspy.support.errors import ModelWarning


def with_own_weights(op, *optional):
    """A recurrent layer of 2 units over 3 steps, whose weights vmap may map too."""
    width, x = 2 * op.gates, floats(2, 3, 3) if op.layout else floats(3, 2, 3)
    weights = (floats(op.directions, *shape) for shape in [(width, 3), (width, 2), (2 * width,)])
    return Call(op.replace(num_outputs=1 + op.states), x, *weights, *optional)


STATE = floats(2, 2, 2)
CALLS = [
    *(call for call in all_calls() if call.data),
    with_own_weights(RNN(activations=("ScaledTanh", "Elu"), direction="bidirectional")),
    with_own_weights(GRU(direction="reverse", clip=1.0), ints(2, low=0, high=4)),
    with_own_weights(GRU(linear_before_reset=True, activations=("HardSigmoid", "Affine"))),
    with_own_weights(LSTM(direction="bidirectional", layout=1), None, STATE, STATE, floats(2, 6)),
    with_own_weights(LSTM(input_forget=True)),
]
RNG = np.random.default_rng(5)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def looped(fn, *columns):
    return np.stack([fn(*row) for row in zip(*columns, strict=True)])


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_every_operator_equals_a_loop_with_as_many_nodes_at_any_size(call):
    rng = np.random.default_rng(11)
    for trial, axes in enumerate(laws.mappings(call, rng, most=3)):
        if trial >= 8 and rng.random() > 0.1:
            continue
        size = int(rng.choice([2, 2, 3]))  # Mostly a size that the samples' dims have too.
        inputs, expected = laws.batched_case(call, axes, size, rng)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore" if call.general else "error", ModelWarning)
            sizes = (size, 200, "n")
            fixed, larger, symbolic = (mspy.vmap(call.graph(), axes, axis_size=n) for n in sizes)
        laws.assert_same(laws.run(fixed, inputs), expected)
        laws.assert_same(laws.run(symbolic, inputs), expected)
        assert call.general or len(fixed) == len(larger)


def test_every_operator_has_a_rule_or_a_reason():
    without = {
        name
        for name, op in operators().items()
        if op.__module__.startswith("mspy.") and op.batch is Op.batch and op.arity[1]
    }
    shaped_by_values = {"ConstantOfShape", "NonMaxSuppression", "NonZero", "Range"}
    unknown, on_refs = {"Foreign", "UnknownPrimitive"}, {"GetRefKey", "MakeRef"}
    rare = {"MaxRoiPool", "ZipMap"}
    homes = (
        "mspy.primitives.control.environments",
        "mspy.primitives.tensor.sparse",
    )  # Their values are no tensors.
    tensorless = {name for name in without if operators()[name].__module__ in homes}
    assert without - tensorless == shaped_by_values | unknown | on_refs | rare


@pytest.mark.filterwarnings("ignore::mspy.support.errors.ModelWarning")
@pytest.mark.parametrize("call", [c for c in CALLS if c.data[0].shape], ids=str)
def test_every_operator_survives_freeing_the_batch(call):
    """Each input with the first one's dim 0 comes in as [1, ...], as a model's would."""
    rng, inner = np.random.default_rng(2), call.graph()
    axes = [0 if data.shape[:1] == call.data[0].shape[:1] else None for data in call.data]
    inputs, expected = laws.batched_case(call, axes, 2, rng)
    graph = Graph()
    with Builder(graph) as builder:
        arguments = [
            builder.lift(x)
            if axis is None
            else Squeeze()(graph.add_input(f"x{at}", TensorType(x.dtype, (1, *x.shape[1:]))), [0])
            for at, (x, axis) in enumerate(zip(inputs, axes, strict=True))
        ]
        outputs = [ExpandDims()(y, [0]) for y in graph.splice(inner, arguments)]
    graph.set_outputs(outputs, inner.output_names)
    mapped = [x for x, axis in zip(inputs, axes, strict=True) if axis == 0]
    laws.assert_same(laws.run(free_batch(graph), mapped), expected)


def test_dot_product_off_the_leading_axis():
    x, y = np.arange(6.0).reshape(3, 2), np.ones(3)
    assert mspy.vmap(np.dot, (1, None))(x, y).tolist() == [6, 9]


def test_trees_negative_axes_and_keywords():
    def fn(layer, x, *, shift):
        return {"y": layer["w"] @ x + shift, "same": (layer["b"], None)}

    layer, x, shift = {"w": normal(3, 4), "b": normal(3)}, normal(4, 5), normal(5)
    mapped = mspy.vmap(fn, ({"b": None, "w": None}, -1), {"y": -1, "same": None})
    result = mapped(layer, x, shift=shift)
    laws.assert_same([result["y"], result["same"][0]], [layer["w"] @ x + shift, layer["b"]])
    assert result["same"][1] is None
    assert not np.shares_memory(result["same"][0], layer["b"])


def test_unmapped_output_is_broadcast_on_its_axis():
    result = mspy.vmap(lambda y: y, None, 1, axis_size=4)(np.arange(3))
    assert result.tolist() == [[n] * 4 for n in range(3)]


def test_nested_maps_see_the_outer_sample():
    x, y = normal(3, 3), normal(3, 3)
    table = mspy.vmap(lambda a: mspy.vmap(lambda b: (a - b * 2).sum(), 1)(y))(x)
    laws.assert_same([table], [(x[:, None] - y.T * 2).sum(-1)])


def test_shared_weights_make_one_product_also_of_symbolic_size():
    weight = normal(3, 4)
    graph = mspy.trace(mspy.vmap(lambda x: weight @ x), TensorType("f4", (mspy.symbol("n"), 4)))
    assert [node.op_type for node in graph.nodes] == ["MatMul"]
    assert [x.shape for x in graph.constants] == [weight.shape]
    assert str(graph.outputs[0].type) == "float32[n, 3]"


def test_it_traces_once_per_signature():
    seen = []
    mapped = mspy.vmap(lambda x, k: seen.append(k) or x * k, (0, None))
    for x, k in [(normal(2), 2), (normal(2), 2), (normal(3), 2), (normal(2), 2.0), (normal(2), 2)]:
        laws.assert_same([mapped(x, k)], [x * k])
    assert len(seen) == 3


GAIN = 2.0


class Layer:
    __slots__ = ("weight",)
    shift = 0.0

    def __call__(self, x):
        return x * np.abs(self.weight) + self.shift


def test_what_a_function_reads_beside_its_arguments_is_never_stale(monkeypatch):
    layer, settings, power = Layer(), {"offsets": [1.0]}, 1
    layer.weight, inner = normal(3), mspy.vmap(lambda x: x**power)

    def fn(x):
        return inner(layer(x)) * GAIN + sum(settings["offsets"])

    def rebind():
        nonlocal power
        power = 2

    mapped, x = mspy.vmap(fn), normal(4, 3)
    for change in [
        lambda: None,
        rebind,
        lambda: monkeypatch.setitem(globals(), "GAIN", 3.0),
        lambda: settings["offsets"].append(5.0),
        lambda: layer.weight.fill(-7),
        lambda: setattr(layer, "weight", normal(3)),
        lambda: monkeypatch.setattr(Layer, "shift", 1.0),
    ]:
        change()
        expected = (x * np.abs(layer.weight) + Layer.shift) ** power * GAIN
        np.testing.assert_allclose(mapped(x), expected + sum(settings["offsets"]), rtol=1e-5)


def test_each_call_draws_anew():
    rng = np.random.default_rng(0)
    mapped = mspy.vmap(lambda x: x + rng.normal())
    assert [mapped(np.zeros(1))[0] for _ in range(3)] == list(
        np.random.default_rng(0).normal(size=3)
    )


def collatz(n):
    def step(state):
        n, count = state
        return ops.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return ops.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


def prefix_sum(n):
    """A finished sample's index is out of range."""
    table = ops.asarray(np.arange(6.0))
    return ops.fori_loop(6 - n, 6, lambda i, total: total + table[i], 0.0)


CONTROL = [
    collatz,
    prefix_sum,
    lambda n: ops.cond(n != 3, lambda d: 12 // d, lambda d: d - 1, n - 3),
    lambda n: ops.cond(n > 99, lambda: 12 // (n - n), lambda: n),
    lambda n: ops.cond(n > 2, lambda: collatz(n - 2), lambda: 7),
    lambda n: ops.cond(ops.asarray(np.arange(200)).sum() > 0, lambda: np.int64(1), lambda: n),
    lambda n: ops.fori_loop(0, 3, lambda i, s: (s[1], s[2], s[0] + n * i), (1, 2, 3))[0],
]


@pytest.mark.parametrize("fn", CONTROL)
def test_control_flow_equals_a_loop(fn):
    numbers = np.array([6, 1, 3, 5])
    expected = [looped(fn, numbers)]
    laws.assert_same([mspy.vmap(fn)(numbers)], expected)
    laws.assert_same([mspy.vmap(mspy.vmap(fn))(numbers.reshape(2, 2)).ravel()], expected)
    graph = mspy.vmap(mspy.trace(fn, numbers[0]))
    laws.assert_same(laws.run(graph, [numbers]), expected)
    session = onnxruntime.InferenceSession(onnx_bytes(graph))
    laws.assert_same(session.run(None, {"n": numbers}), expected)


def doubling(collects):
    """x doubles `count` times. If it `collects`, each trip is stacked and put in a sequence."""
    graph, body, scalar = Graph(), Graph("body"), TensorType(np.int64, ())
    count, x = graph.add_input("count", scalar), graph.add_input("x", TensorType("f4", (2,)))
    with Builder(graph):
        state = [x, sequence.SequenceEmpty()()] if collects else [x]
        kinds = [scalar, TensorType(bool, ()), *(value.type for value in state)]
        _, going, value, *items = (body.add_input("", kind) for kind in kinds)
        with Builder(body):
            twice = Add()(value, value)
            more = [sequence.SequenceInsert()(*items, twice), twice] if collects else []
            body.set_outputs([going, twice, *more])
        results = list(Loop(body=body).multi(count, None, *state))
        if collects:
            results[1] = sequence.ConcatFromSequence(axis=-1)(results[1])
    graph.set_outputs(results, "abc"[: len(results)])
    return graph


def test_loop_with_a_mapped_count():
    counts, x = np.array([2, 0, 3]), normal(2)
    result = laws.run(mspy.vmap(doubling(False), {"count": 0, "x": None}), [counts, x])
    laws.assert_same(result, [x * 2 ** counts[:, None].astype("f4")])


def test_loop_with_stacks_and_sequences():
    graph, count, x = doubling(True), np.array(3), normal(2, 2)
    rows = zip(*(laws.run(graph, [count, row]) for row in x.T), strict=True)
    laws.assert_same(laws.run(mspy.vmap(graph, (None, 1)), [count, x]), list(map(np.stack, rows)))


def test_sequences_and_calls():
    inner = mspy.trace(lambda x: x * 2, normal(2))

    def fn(x, at):
        parts = ops.split_to_sequence(x, axis=-1, keepdims=False)
        parts = ops.sequence_erase(ops.sequence_insert(parts, np.ones(2, "f4")), 0)
        both = ops.sequence_at(parts, at) + ops.sequence_at(parts, ops.sequence_length(parts) - 2)
        return ops.call(both, body=inner)

    x, at = normal(3, 2, 3), np.array([0, -1, 1])
    laws.assert_same([mspy.vmap(fn)(x, at)], [looped(fn, x, at)])


@pytest.mark.parametrize("size", [4, "n"])
def test_random_draws_differ_per_sample(size):
    def fn(x):
        return ops.standard_normal(3), ops.cond(
            x > 0, lambda: ops.uniform(3), lambda: ops.uniform(3)
        )

    graph = mspy.trace(lambda x, y: fn(y), np.float32(0), np.float32(0))
    for draws in laws.run(mspy.vmap(graph, (0, None), axis_size=size), [normal(4), np.float32(1)]):
        assert len(np.unique(draws)) == 12


def test_parameters_are_shared():
    calls = mspy.Parameter(np.float32(0), "calls")
    mapped = mspy.vmap(lambda x: x + ops.assign_add(calls, 1))
    assert [mapped(np.zeros(2, "f4")).tolist() for _ in range(2)] == [[1, 1], [2, 2]]
    with pytest.raises(mspy.Error, match="share a parameter"):
        mspy.vmap(lambda x: ops.assign(calls, x))(normal(2))
    with pytest.raises(mspy.Error, match="under a condition that is mapped"):
        mspy.vmap(lambda x: ops.cond(x > 0, lambda: calls.assign(1), lambda: None))(normal(2))


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, (normal(2), normal(3)), "`y` has size 3, but that of `x` is 2"),
        ({"axis_size": 3}, (normal(2), normal(2)), "`x` has size 2, but axis_size is 3"),
        ({"in_axes": (0, -2)}, (normal(2), normal(2)), "in_axes is -2 for `y`"),
        ({"in_axes": (0, 1)}, (normal(2), [normal(2)]), r"in_axes is 1 for `y\[0\]`"),
        ({"in_axes": (0,)}, (normal(2), normal(2)), "in_axes is .* does not match"),
        ({"in_axes": (0, {"a": 0})}, (normal(2), normal(2)), r"in_axes\[1\] is .* does not match"),
        ({"in_axes": "0"}, (normal(2), normal(2)), "in_axes is '0' for `x`"),
        ({"in_axes": None}, (normal(2), normal(2)), "axis_size"),
        ({}, (normal(2), "text"), "`y`, but a str is not an array"),
        ({"out_axes": (0, None)}, (normal(2), normal(2)), r"out_axes is None for `output\[1\]`"),
        ({"out_axes": 1}, (normal(2), normal(2)), r"out_axes is 1 for `output\[0\]`"),
        ({"out_axes": (0, 0, 0)}, (normal(2), normal(2)), "out_axes is .* does not match"),
    ],
)
def test_errors_name_the_argument(options, arguments, message):
    with pytest.raises(mspy.Error, match=message):
        mspy.vmap(lambda x, y: (x, y), **options)(*arguments)


def test_a_mapped_parameter_takes_each_samples_write():
    table = mspy.Parameter(np.zeros((3, 2), np.float32), "table")
    step, x = mspy.vmap(mspy.vmap(ops.assign_add), (1, 0)), normal(2, 3)
    laws.assert_same([step(table, x), step(table, x), table.value], [x, 2 * x, 2 * x.T])


def test_a_function_may_need_the_elements_of_a_shared_argument():
    def fn(x, times, matrix):
        return sum(x @ np.linalg.pinv(matrix) for _ in range(times))

    mapped, x = mspy.vmap(fn, (0, None, None)), normal(2, 3)
    for times, matrix in (np.int64(2), normal(3, 3)), (np.int64(3), normal(3, 3)):
        laws.assert_same([mapped(x, times, matrix)], [fn(x, times, matrix)])


def test_an_update_in_place_reaches_the_cached_graph():
    weight, x = normal(3, 3), normal(2, 3)
    mapped = mspy.vmap(lambda row: weight.T @ row)
    for _ in range(2):
        laws.assert_same([mapped(x)], [x @ weight])
        weight += 1


@pytest.mark.parametrize("size", [0, 1, 3])
def test_any_number_of_samples(size):
    def fn(x):
        return ops.cond(x[0] > 0, np.sort, np.cumsum, x).reshape(-1, 2).max(1) @ x[:2]

    x = normal(size, 4)
    expected = np.float32(list(map(fn, x)))
    laws.assert_same([mspy.vmap(fn)(x), mspy.vmap(fn, axis_size="n")(x)], [expected] * 2)


def test_tuples_and_optionals():
    def fn(x, y):
        pair = ops.make_tuple(x, y, "label")
        first = ops.optional_get_element(ops.optional(ops.tuple_get_item(pair, 0)))
        return first - ops.tuple_get_item(pair, 1)

    x, y = normal(3, 3), normal(3)
    laws.assert_same([mspy.vmap(fn, (1, None))(x, y)], [x.T - y])


@pytest.mark.parametrize(
    "op",
    [
        collectives.AllReduce(),
        collectives.Broadcast(root_rank=1),
        collectives.AllGather(rank_size=2, axis=-1),
        collectives.ReduceScatter(rank_size=2),
        collectives.AllToAll(rank_size=2, split_dim=1, concat_dim=0),
        collectives.RankSlice(rank_size=2),
        collectives.AllSwap(),
    ],
    ids=str,
)
def test_collectives_between_two_ranks(op):
    sizes = [[2, 2]] * 2 if isinstance(op, collectives.AllSwap) else []
    graph, xs = Call(op, floats(2, 2), *sizes).graph(), normal(2, 2, 2, 3)

    def on_both(graph, arrays):
        return np.stack(run_ranks(2, lambda world: laws.run(graph, [arrays[world.rank]])[0]))

    expected = np.stack([on_both(graph, xs[..., n]) for n in range(3)], 1)
    laws.assert_same([on_both(mspy.vmap(graph, -1), xs)], [expected])


@pytest.mark.parametrize("seed", range(12))
def test_elementwise_runs_in_blocks_give_numpys_bits(seed):
    """Enough rows for several blocks, with values that are read twice or leave their run."""
    ufuncs = [np.add, np.subtract, np.multiply, np.tanh, np.negative, np.sin, np.maximum]

    def fn(x, column, row):
        rng, values = np.random.default_rng(seed), [np.float32(0.5), row, column, x]
        for ufunc in rng.choice(ufuncs, 16):
            picks = rng.integers(-4, 0, ufunc.nin) * rng.choice([1, 1, 1, -1], ufunc.nin)
            values.append(ufunc(*(values[at % len(values)] for at in picks)))
        return [y + x for y in (values[-1], values[-2], values[12])]

    arrays = normal(75, 1000), normal(75, 1), normal(1000)
    laws.assert_same(mspy.vmap(fn, (0, 0, None))(*arrays), fn(*arrays), 0)


@pytest.mark.parametrize("size", [None, 0])
def test_no_samples_give_results_of_the_right_shapes(size):
    for call in all_calls():
        if call.data and call.op.pure and not call.general:
            inputs = call.draw(np.random.default_rng(0))
            single = mspy.run(call.graph(), inputs).values()
            none = mspy.run(mspy.vmap(call.graph(), axis_size=size), [x[None][:0] for x in inputs])
            for y, one in zip(none.values(), single, strict=True):
                assert (y.dtype, y.shape) == (one.dtype, (0, *one.shape)), call
