"""If, Loop and Scan on the device, against the exact run and onnxruntime."""

import json

import numpy as np
import onnxruntime
import pytest
from helpers.ascend import (
    assert_emulates,
    assert_same_bits,
    distance,
    graph_of,
    inputs_for,
    labels,
    op,
    scalar,
    weight,
)
from helpers.random_models import random_model

import mspy
from mspy.ir import TensorType, Value
from mspy.support.errors import Error, FileError

FLAG, COUNT = TensorType(bool, ()), TensorType(np.int64, ())
H = (5, 20)


def cell(h, seed=0):
    return op("Tanh", op("MatMul", h, weight(20, 20, seed=seed)))


def branch(flag, first, second, **values):
    kinds = {name: x.type.broaden() for name, x in values.items()}
    then, otherwise = (graph_of(build, **kinds) for build in (first, second))
    return op("If", flag, *values.values(), then_branch=then, else_branch=otherwise, name="if")


def loop(count, going, build, captures=0, **values):
    kinds = {name: x.type.broaden() for name, x in values.items()}
    body = graph_of(build, trip=COUNT, going=FLAG, **kinds)
    return op("Loop", count, going, *values.values(), body=body, captures=captures, name="loop")


def branching(x, flag):
    fixed = Value.of(weight(*H))
    y, z = branch(flag, lambda h: [cell(h), h], lambda h: [op("Neg", h), fixed], h=cell(x, 1))
    return cell(y, 2), z


def recurring(x, flag):
    def body(trip, going, h, first):
        h = op("Add", cell(h), op("Mul", first, op("Cast", trip, to=np.dtype(np.float32))))
        return going, h, h, op("ReduceSum", h, [0], keepdims=0)

    return loop(np.array(3), None, body, captures=1, h=x, first=cell(x, 1))


def swapping(x, flag):
    return loop(np.array(3), flag, lambda trip, going, a, b: (going, b, a), a=x, b=cell(x))


def doubling(x, flag):
    def body(trip, going, h, size):
        size = op("Add", size, size)
        return op("Less", size, scalar(20)), cell(h), size

    size = op("Add", op("Cast", flag, to=np.dtype(np.float32)), scalar(1))
    return loop(None, flag, body, h=x, size=size)


def nesting(x, flag):
    def inner(h):
        return loop(np.array(2), None, lambda trip, going, h: (going, cell(h)), h=h)

    def body(trip, going, h):
        return going, branch(op("Less", trip, np.array(2)), inner, lambda h: op("Neg", h), h=h)

    return loop(op("Add", op("Cast", flag, to=np.dtype(np.int64)), np.array(2)), None, body, h=x)


def scanning(x, flag):
    def body(total, column):
        total = op("Add", op("Tanh", total), column)
        return total, op("Neg", total)

    settings = {"scan_input_axes": (1,), "scan_input_directions": (1,), "scan_output_axes": (1,)}
    body = graph_of(body, total=(5,), column=(5,))
    return op("Scan", weight(5), x, body=body, num_scan_inputs=1, **settings)


def filling(x, flag):
    def body(trip, going, table, h):
        row = op("ReduceSum", h := cell(h), [0])
        return going, op("TensorScatterUpdate", table, op("Reshape", trip, (1, 1)), row), h

    return *loop(np.array(4), None, body, table=x, h=x), op("Neg", x)


def imaging(x, flag):
    def body(trip, going, image):
        image = op("Tanh", op("Conv", image, weight(5, 5, 3, 3), pads=(1, 1, 1, 1)))
        return going, image, image

    return loop(np.array(2), None, body, image=op("Reshape", x, (1, 5, 4, 5)))


MODELS = [branching, recurring, swapping, doubling, nesting, scanning, filling, imaging]
OPTIONS = [
    {},
    {"layout": "greedy", "fuse": False},
    {"precision_mode": "allow_mix_precision"},
    {"soc_version": "Ascend910B2", "precision_mode": "must_keep_origin_dtype"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("build", MODELS)
def test_control_flow_runs_on_the_core(build, options, tmp_path):
    graph = graph_of(build, x=H, flag=FLAG)
    program = mspy.compile(graph, **options)
    assert program.summary.aicpu == []
    program.save(tmp_path / "out")
    loaded = mspy.load_program(tmp_path / "out")
    for flag in False, True:
        inputs = {"x": weight(*H, scale=1), "flag": np.array(flag)}
        assert_same_bits(assert_emulates(program, graph, inputs), loaded.run(inputs))


@pytest.mark.parametrize("build", MODELS)
def test_control_flow_agrees_with_onnxruntime(build, tmp_path):
    mspy.save(graph_of(build, x=H, flag=FLAG), path := tmp_path / "model.onnx")
    program = mspy.compile(mspy.load(path), "Ascend910B2", precision_mode="must_keep_origin_dtype")
    assert program.summary.aicpu == []
    peer = onnxruntime.InferenceSession(path)
    for flag in False, True:
        inputs = {"x": weight(*H, scale=1), "flag": np.array(flag)}
        for ours, theirs in zip(program.run(inputs).values(), peer.run(None, inputs), strict=True):
            assert ours.shape == theirs.shape and distance(ours, theirs) < 1e-3


@pytest.mark.parametrize("seed", range(20))
def test_a_branch_has_the_bits_of_the_same_model_outside_one(seed):
    inner = random_model(seed)
    kinds = {x.name: x.type for x in inner.inputs}

    def model(flag, *inputs):
        return op("If", flag, *inputs, then_branch=inner.copy(), else_branch=inner.copy())

    inputs = inputs_for(inner)
    wrapped = mspy.compile(graph_of(model, flag=FLAG, **kinds)).run(inputs | {"flag": seed % 2 > 0})
    assert_same_bits(wrapped, mspy.compile(inner).run(inputs))


def test_a_body_overflows_as_the_device_does_unless_its_node_is_kept():
    def body(trip, going, h):
        return going, op("Mul", h, h, name="square")

    graph = graph_of(lambda x: loop(np.array(3), None, body, h=x), x=(2,))
    x = np.array([2, 5], np.float32)
    assert mspy.compile(graph).run([x])["y0"].tolist() == [256, 65504]
    assert mspy.compile(graph, keep_dtype=["square"]).run([x])["y0"].tolist() == [256, 5**8]


def test_to_keep_a_loop_is_to_keep_all_that_it_holds():
    def model(x):
        return loop(np.array(3), None, lambda trip, going, h: (going, op("Mul", h, h)), h=x)

    program = mspy.compile(graph_of(model, x=(1,)), keep_dtype=["loop"])
    assert program.run([[5.0]])["y0"].tolist() == [5**8]


def test_the_estimate_counts_every_trip_and_the_cheaper_branch():
    def model(x, flag):
        def body(trip, going, h):
            return going, branch(op("Less", trip, np.array(2)), cell, lambda h: op("Neg", h), h=h)

        return loop(np.array(7), None, body, h=x)

    costs = mspy.compile(graph_of(model, x=H, flag=FLAG)).summary.costs
    runs = {cost.operators: cost.runs for cost in costs}
    assert (runs["Loop"], runs["If"], runs["Neg"], runs["MatMul+Tanh"]) == (1, 7, 7, 0)


def test_a_loop_rounds_nothing_that_only_kept_nodes_touch():
    def model(x):
        def body(trip, going, h, total):
            return going, cell(h), op("Add", total, scalar(1e-4), name="count")

        return loop(np.array(10), None, body, h=x, total=op("Abs", x, name="start"))

    graph = graph_of(model, x=H)
    program, inputs = mspy.compile(graph, keep_dtype=["count", "start"]), inputs_for(graph)
    assert np.array_equal(program.run(inputs)["y1"], mspy.run(graph, inputs)["y1"])


def test_a_carried_value_is_not_converted_between_trips():
    def model(x):
        return loop(np.array(7), None, lambda trip, going, h: (going, cell(h)), h=x)

    graph = graph_of(model, x=H)
    _, steps = mspy.compile(graph).profile(inputs_for(graph))
    repeated = [name for step in steps if step.runs == 7 for name in step.operators]
    assert repeated == ["MatMul", "Tanh"]


def test_a_carried_value_is_scattered_into_in_place():
    steps = mspy.compile(graph_of(filling, x=H, flag=FLAG)).variants[0].manifest.steps
    (update,) = (step for step in steps if hasattr(step, "updates"))
    assert update.inputs[0] == update.outputs[0]


def test_a_loop_whose_shapes_change_runs_on_the_ai_cpu_and_is_reported():
    def model(x):
        def body(trip, going, h):
            return going, op("Concat", h, h, axis=0)

        return op("ReduceSum", loop(np.array(2), None, body, h=x), [0])

    graph = graph_of(model, x=H)
    program = mspy.compile(graph)
    assert "loop" in program.summary.aicpu
    assert_emulates(program, graph)


def test_a_node_that_the_core_lacks_leaves_the_rest_of_its_region_there():
    def ranked(h):
        return op("TopK", cell(h), [20], name="top")[0]

    graph = graph_of(lambda x, flag: branch(flag, ranked, cell, h=x), x=H, flag=FLAG)
    program = mspy.compile(graph)
    assert program.summary.aicpu == ["if_0_then_branch/top"] and "If" in labels(program)
    assert_emulates(program, graph, [weight(*H), np.array(True)])


def test_observing_and_resuming_give_the_bits_of_a_run():
    program = mspy.compile(graph_of(nesting, x=H, flag=FLAG))
    inputs, seen = [weight(*H), np.array(True)], []
    expected = program.run(inputs)
    assert np.array_equal(program.executable().observe(inputs, seen.append)[0], expected["y0"])
    assert len(seen) == sum(step.runs for step in program.profile(inputs)[1])
    for step in range(program.summary.kernels):
        run = program.start(inputs)
        run.advance(step)
        assert_same_bits(program.resume(run.checkpoint()).finish(), expected)


@pytest.mark.parametrize("build", [branching, recurring, filling])
def test_no_edit_of_a_regions_step_escapes_as_another_exception(build, tmp_path):
    mspy.compile(graph_of(build, x=H, flag=FLAG)).save(tmp_path)
    index = json.loads((path := tmp_path / "program.json").read_text())
    del index["crc32"]
    refusals = []
    for step in index["profiles"][0]["manifest"]["steps"]:
        for field, old in list(step.items()) if step["type"] != "kernel" else ():
            listed = [[], old[:-1], [*old, 0], [*old[:-1], 999]] if isinstance(old, list) else []
            for step[field] in listed or (0, 999):
                path.write_text(json.dumps(index))
                try:
                    mspy.load_program(tmp_path).run([weight(*H), np.array(True)])
                except Error as error:
                    refusals.append(error)
            step[field] = old
    assert sum(isinstance(error, FileError) for error in refusals) > 8
