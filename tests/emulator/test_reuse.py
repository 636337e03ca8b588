"""What runs and recompiled programs take over from one another: results, bindings and weights."""

import tracemalloc

import numpy as np
import pytest
from helpers.ascend import assert_same_bits, graph_of, inputs_for, op, scalar, weight
from helpers.random_models import random_model

import mspy
from mspy import loops
from mspy.ascend import Compiler, Target
from mspy.emulator import cache
from mspy.ir import TensorType, run_graph
from mspy.support.errors import InputError, UsageError


def keeping(*names):
    return Target.of("Ascend310P3", "force_fp16", names, None)


def layers(x, count=4, width=32):
    for layer in range(count):
        y = op("MatMul", x, weight(width, width, seed=layer), name=f"dense{layer}")
        x = op("Add", x, op("Softmax", y, name=f"softmax{layer}"), name=f"add{layer}")
    return x


def checkpoints(program, inputs):
    run, taken = program.start(inputs), []
    for step in range(program.summary.kernels + 1):
        run.advance(step)
        taken.append(run.checkpoint())
    return taken


@pytest.mark.parametrize("seed", range(8))
def test_a_resumed_run_has_the_bits_of_a_whole_one(seed):
    graph = random_model(seed)
    compiler, inputs = Compiler(graph), inputs_for(graph)
    first = compiler.compile(keeping())
    second = compiler.compile(keeping(*(node.name for node in graph.nodes[-3:])))
    expected = first.run(inputs), second.run(inputs)
    for checkpoint in checkpoints(first, inputs):
        first.run(inputs_for(graph, seed=1))  # The arena must hold nothing of use.
        second.run(inputs_for(graph, seed=1))
        assert_same_bits(first.resume(checkpoint).finish(), expected[0])
        if second.can_resume(checkpoint):
            assert_same_bits(second.resume(checkpoint).finish(), expected[1])


def test_a_recompiled_program_resumes_up_to_the_first_changed_step():
    graph = graph_of(layers, x=(16, 32))
    compiler, inputs = Compiler(graph), inputs_for(graph)
    taken = checkpoints(compiler.compile(keeping()), inputs)
    trial = compiler.compile(keeping("softmax3"))
    latest = [each for each in taken if trial.can_resume(each)][-1]
    assert latest.step > len(taken) // 2
    assert_same_bits(trial.resume(latest).finish(), trial.run(inputs))
    with pytest.raises(UsageError, match="cannot go on from a checkpoint"):
        trial.resume(taken[-1])


@pytest.mark.parametrize(
    "build",
    [
        lambda x, seed: op("MatMul", x, weight(32, 32, seed=seed)),
        lambda x, seed: op("TopK", x, [3], largest=seed),
    ],
    ids=["weights", "host step"],
)
def test_a_checkpoint_does_not_fit_a_program_that_only_looks_alike(build):
    graphs = [graph_of(lambda x, seed=seed: build(x, seed), x=(16, 32)) for seed in (0, 1)]
    first, second = map(mspy.compile, graphs)
    assert not second.can_resume(checkpoints(first, inputs_for(graphs[0]))[-1])


def test_a_checkpoint_keeps_its_own_inputs():
    graph = graph_of(layers, x=(16, 32))
    program, inputs = mspy.compile(graph), inputs_for(graph)
    expected, checkpoint = program.run(inputs), program.start(inputs).checkpoint()
    inputs["x"][:] = 0
    assert_same_bits(program.resume(checkpoint).finish(), expected)


def test_a_run_that_has_finished_or_failed_cannot_go_on():
    graph = graph_of(lambda i: op("Gather", weight(5, 3), i), i=TensorType(np.int64, (1,)))
    program = mspy.compile(graph)
    finished, failed = program.start([[1]]), program.start([[9]])
    finished.finish()
    with pytest.raises(InputError):
        failed.finish()
    for action in finished.finish, finished.checkpoint, failed.finish, failed.checkpoint:
        with pytest.raises(UsageError, match="has finished, or has failed"):
            action()


def test_a_recompiled_program_binds_only_its_new_kernels(monkeypatch):
    bound, bind = [], cache.bind
    monkeypatch.setattr(cache, "bind", lambda kernel, *r: bound.append(kernel) or bind(kernel, *r))
    compiler = Compiler(graph_of(layers, x=(16, 32)))
    first = compiler.compile(keeping()).executable()
    first.prepare()
    assert len(bound) == len(first.kernels)
    bound.clear()
    second = compiler.compile(keeping("softmax3")).executable()
    second.prepare()
    assert 0 < len(bound) == len(second.kernels.keys() - first.kernels.keys())


def test_steps_share_no_binding_that_has_a_constant_built_in():
    def scaled(x):
        return [op("Mul", op("Neg", x), scalar(factor)) for factor in (2, 3, 2)]

    x = np.arange(8, dtype=np.float32)
    outputs = mspy.compile(graph_of(scaled, x=(8,)), fuse=False).run([x])
    assert np.array_equal(list(outputs.values()), [-2 * x, -3 * x, -2 * x])


def test_the_weights_of_a_large_model_take_no_memory(monkeypatch, tmp_path):
    graph = graph_of(lambda x: layers(x, count=24, width=512), x=(2, 512))
    inputs = inputs_for(graph)
    expected = mspy.compile(graph).run(inputs)
    monkeypatch.setattr("mspy.ascend.weights._BYTES_IN_MEMORY", 1 << 20)
    compiler = Compiler(graph)
    tracemalloc.start()
    try:
        program = compiler.compile(keeping())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < program.summary.weight_bytes / 3
    assert_same_bits(program.run(inputs), expected)
    program.save(tmp_path / "out")
    assert_same_bits(mspy.load_program(tmp_path / "out").run(inputs), expected)


def test_a_weight_is_written_to_the_file_once(monkeypatch):
    monkeypatch.setattr("mspy.ascend.weights._BYTES_IN_MEMORY", 0)
    compiler = Compiler(graph_of(lambda x: layers(x, count=1, width=128), x=(2, 128)))
    (first,) = compiler.compile(keeping("dense0")).contents.weights
    for _ in range(8):
        compiler.compile(keeping())
    (again,) = compiler.compile(keeping("dense0")).contents.weights
    assert again is first


def test_weights_stay_in_memory_if_no_file_can_be_made(monkeypatch, tmp_path):
    graph = graph_of(lambda x: layers(x, count=2, width=128), x=(2, 128))
    expected = mspy.compile(graph).run(inputs := inputs_for(graph))
    monkeypatch.setattr("mspy.ascend.weights._BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert_same_bits(mspy.compile(graph).run(inputs), expected)


def test_wrong_arguments_are_refused():
    program = mspy.compile(graph_of(lambda x: op("Neg", x), x=(2,)))
    run = program.start([[1.0, 2.0]])
    for action in run.advance, program.resume, program.can_resume, program.new_state:
        with pytest.raises(UsageError):
            action("softmax")
    assert run.finish()["y0"].tolist() == [-1, -2]


@pytest.mark.parametrize("threads", [1, 3])
def test_host_steps_keep_to_the_runs_threads(threads, monkeypatch):
    graph, seen = graph_of(lambda x: op("TopK", x, [1]), x=(2,)), []
    program = mspy.compile(graph)
    monkeypatch.setattr(
        "mspy.ascend.program.run_graph",
        lambda *given: seen.append(loops.choose_threads(None)) or run_graph(*given),
    )
    program.run(inputs_for(graph), threads)
    assert seen == [threads]


@pytest.mark.parametrize("width", [20, 80])  # Converted in one stack, and one by one.
def test_weights_that_differ_in_one_element_stay_apart_and_equal_ones_merge(width):
    def pruned(number):
        data = np.zeros((width, width), np.float32)
        data[0, 1] = number
        return data

    numbers = [1, 2, 3, 4, 5, 4, 1]
    graph = graph_of(
        lambda *xs: [op("MatMul", y, pruned(n)) for y, n in zip(xs, numbers, strict=True)],
        **dict.fromkeys("abcdefg", (2, width)),
    )
    program = mspy.compile(graph)
    outputs = program.run([np.ones((2, width), np.float32)] * len(numbers))
    assert [y[0, 1] for y in outputs.values()] == numbers
    assert len(program.contents.weights) == len(set(numbers))
