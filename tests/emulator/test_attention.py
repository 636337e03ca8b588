"""Attention runs as one launch, with the bits of the kernels that it stands for."""

import numpy as np
import pytest
from helpers import neon
from helpers.ascend import (
    assert_emulates,
    assert_same_bits,
    graph_of,
    inputs_for,
    op,
    scalar,
    weight,
)

import mspy
from mspy.ascend import Compiler, Target
from mspy.emulator import instruction_sets
from mspy.emulator.executable import Executable
from mspy.emulator.plan import Binding
from mspy.ir import TensorType

SATURATING, IEEE = "Ascend310P3", "Ascend910B2"


def attend(q, k, v, mask=None, *, fill=None, turned=False, between=lambda weights: weights):
    rank = len(k.shape)
    k = k if turned else op("Transpose", k, perm=(*range(rank - 2), rank - 1, rank - 2))
    scores = op("Mul", op("MatMul", q, k), scalar(q.shape[-1] ** -0.5))
    weights = between(op("Softmax", scores if mask is None else op("Add", scores, mask)))
    if fill is not None:
        weights = op("Select", op("IsNan", weights), scalar(fill), weights)
    return op("MatMul", weights, v)


def routines(program):
    """Those of a whole run."""
    linked = program.executable().link()
    return [launch.routine for launch in linked.schedule.launches[: linked.starts[-1]]]


def assert_joins(program, inputs, count=1):
    """`profile` runs each kernel alone."""
    assert routines(program).count("attention") == count
    assert "softmax" not in routines(program)
    alone = program.profile(inputs)[0]
    for threads in 1, 3:
        assert_same_bits(program.run(inputs, threads), alone)
    executable, arrays = program.bind(inputs)
    linker = executable._linker
    for isa in instruction_sets()[1:]:
        parts = executable.manifest, program.contents.documents, linker.weights
        other = Executable(*parts, host=linker.host, nan_tests=linker.nan_tests, isa=isa)
        assert_same_bits(other.start(arrays, 2).finish(), alone)
    return alone


@pytest.mark.parametrize("soc", [SATURATING, IEEE], ids=["tiled", "row-major"])
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(
    ("rows", "keys", "depth", "width"),
    [(1, 2, 2, 2), (2, 40, 16, 70), (7, 17, 21, 8), (64, 64, 32, 32), (101, 300, 40, 24)],
)
def test_every_shape(rows, keys, depth, width, turned, soc):
    graph = graph_of(
        lambda *x: attend(*x, turned=turned),
        q=(2, 3, rows, depth),
        k=(1, 3, depth, keys) if turned else (1, 3, keys, depth),
        v=(2, 1, keys, width),
        mask=(2, 1, rows, keys),
    )
    program = mspy.compile(graph, soc)
    assert_joins(program, inputs_for(graph))
    assert_emulates(program, graph)


@pytest.mark.parametrize("soc", [SATURATING, IEEE])
@pytest.mark.parametrize("fill", [None, 0.0, 0.25])
def test_rows_that_are_all_masked_or_overflow(soc, fill):
    shape = (2, 20, 16)
    graph = graph_of(lambda *x: attend(*x, fill=fill), q=shape, k=shape, v=shape, mask=(20, 20))
    inputs = inputs_for(graph)
    inputs["mask"][3], inputs["mask"][4, 5:], inputs["mask"][5, 2] = -np.inf, -np.inf, np.nan
    inputs["q"][0, 7] *= 3e4
    (y,) = assert_joins(mspy.compile(graph, soc), inputs).values()
    if soc == IEEE and fill is None:
        assert np.isnan(y[:, 3]).all()
    elif soc == IEEE:
        np.testing.assert_allclose(y[:, 3], fill * inputs["v"].sum(1), atol=0.01)
    assert np.isfinite(y[:, 4]).all()


def cached(q, past_k, past_v, k, v):
    """A decoder's step, in which each head of keys serves three heads of queries."""

    def repeated(past, new):
        whole = op("Concat", past, new, axis=2)
        _, heads, rows, depth = whole.shape
        spread = op("Reshape", whole, (1, heads, 1, rows, depth))
        return op(
            "Reshape", op("BroadcastTo", spread, (1, heads, 3, rows, depth)), (1, -1, rows, depth)
        )

    layer = weight(32, 32)
    q, past_k, past_v, k, v = (op("MatMul", x, layer) for x in (q, past_k, past_v, k, v))
    return attend(q, repeated(past_k, k), repeated(past_v, v))


@pytest.mark.parametrize(
    ("past", "new", "soc"),
    [(32, 1, SATURATING), (304, 20, SATURATING), (37, 1, IEEE), (5, 3, IEEE), (300, 20, IEEE)],
)
def test_a_cache_is_read_where_it_lies(past, new, soc):
    old, fresh = (1, 2, past, 32), (1, 2, new, 32)
    graph = graph_of(cached, q=(1, 6, new, 32), past_k=old, past_v=old, k=fresh, v=fresh)
    program = mspy.compile(graph, soc)
    assert_joins(program, inputs_for(graph))
    assert_emulates(program, graph)
    linked = program.executable().link()
    costs = program.summary.costs
    copies = [i for i, cost in enumerate(costs) if cost.operators in ("Concat", "BroadcastTo")]
    assert len(copies) == 4
    assert all(linked.starts[i] == linked.starts[i + 1] for i in copies)


def test_heads_may_be_numbered_anew_between_the_steps():
    def build(q, k, v, mask):
        scores = op("Reshape", op("MatMul", q, op("Transpose", k, perm=(0, 2, 1))), (2, 3, 32, 32))
        weights = op("Softmax", op("Select", op("Less", mask, scalar(0)), scalar(-9), scores))
        return op("MatMul", op("Reshape", weights, (6, 32, 32)), v)

    graph = graph_of(build, q=(6, 32, 16), k=(6, 32, 16), v=(6, 32, 16), mask=(2, 1, 32, 32))
    assert_joins(mspy.compile(graph), inputs_for(graph))


def test_weights_that_something_else_reads_are_computed():
    def build(q, k, v):
        seen = []
        return attend(q, k, v, between=lambda x: seen.append(x) or x), seen[0]

    graph = graph_of(build, q=(2, 16, 16), k=(2, 16, 16), v=(2, 16, 16))
    program = mspy.compile(graph)
    assert "attention" not in routines(program)
    assert_emulates(program, graph)


def layers(x):
    """The values are computed between the softmax and the second product, over the queries."""
    for seed in range(0, 9, 3):
        q, k = (op("MatMul", x, weight(32, 32, seed=seed + i)) for i in (0, 1))
        weights = op("Softmax", op("MatMul", q, op("Transpose", k, perm=(0, 2, 1))))
        x = op("Add", x, op("MatMul", weights, op("MatMul", x, weight(32, 32, seed=seed + 2))))
    return x


def test_inputs_outlive_their_place_in_the_plan_and_a_run_pauses_anywhere():
    graph = graph_of(layers, x=(2, 32, 32))
    program, inputs = mspy.compile(graph), inputs_for(graph)
    expected = assert_joins(program, inputs, count=3)
    executable = program.executable()
    assert executable.link().buffers != executable.manifest.buffers
    for step in range(program.summary.kernels):
        run = program.start(inputs)
        run.advance(step)
        checkpoint = run.checkpoint()
        assert_same_bits(run.finish(), expected)
        program.run(inputs_for(graph, seed=1))
        assert_same_bits(program.resume(checkpoint).finish(), expected)


def test_programs_of_one_compiler_share_the_joined_binding():
    compiler = Compiler(graph_of(layers, x=(2, 32, 32)))
    programs = (compiler.compile(Target.of(SATURATING, "force_fp16", None, None)) for _ in range(2))
    first, second = (
        next(x for x in program.executable().link().schedule.launches if x.routine == "attention")
        for program in programs
    )
    assert first is second


def test_an_observer_sees_every_kernel():
    graph = graph_of(layers, x=(2, 32, 32))
    executable, arrays = mspy.compile(graph).bind(inputs_for(graph))
    seen = []
    (y,) = executable.observe(arrays, lambda observation: seen.append(observation.step))
    assert seen == list(executable.manifest.steps)
    assert y.tobytes() == executable.run(arrays)[0].tobytes()


@pytest.mark.skipif(not neon.AVAILABLE, reason="needs a cross compiler for AArch64, and qemu")
@pytest.mark.parametrize("rows", [1, 23])
def test_neon_gives_the_same_bits(rows, monkeypatch):
    half = [TensorType(np.float16, (2, n, 24)) for n in (rows, 50, 50)]
    graph = graph_of(
        lambda q, k, v: op(
            "MatMul", op("Softmax", op("MatMul", q, op("Transpose", k, perm=(0, 2, 1)))), v
        ),
        **dict(zip("qkv", half, strict=True)),
    )
    program, ports = mspy.compile(graph), {}
    placed = Binding.placed

    def note(binding, places):
        if binding.launches[0].routine == "attention":
            ports.update(launch=binding.launches[0], operands=binding._operands[0], places=places)
        return placed(binding, places)

    monkeypatch.setattr(Binding, "placed", note)
    run = program.start(inputs_for(graph))
    run.advance(max(program.executable().link().span_starts) + 1)
    (arena,), launch = run._spaces["arena"], ports["launch"]
    arrays = [
        arena[ports["places"][at].offset :][: x.nbytes].copy() if isinstance(at, int) else x
        for at, x in zip(ports["operands"], launch.operands, strict=True)
    ]
    expected, arrays[-1] = arrays[-1], np.zeros_like(arrays[-1])
    neon.replay(launch, arrays)
    result = launch.operands[-1]
    actual, expected = (
        mspy.device.from_device(x.view(np.float16), result.format, result.ori_shape)
        for x in (arrays[-1], expected)
    )
    assert actual.tobytes() == expected.tobytes()
