"""Laws that walk the kernels' declarations, and the verifiers of the stages."""

import json
from collections import defaultdict

import numpy as np
import pytest
from helpers.ascend import convnet, device_ops, graph_of, op, scalar, weight
from helpers.calls import Call, all_calls, floats, ints

import mspy
from mspy import kernels as k
from mspy.ascend import Compiler, Target, compiler, stages
from mspy.ascend.lowering import has_lowering
from mspy.device import chip_named
from mspy.ir.dtypes import FLOAT16, FLOAT32, FLOATS, dtype_named
from mspy.kernels.storage import NZ, device_type
from mspy.primitives.contract.registry import operator_named
from mspy.support.errors import Error


def call(kind, *operands, **attributes):
    return Call(operator_named(kind)(**attributes), *operands)


BILINEAR = call("Resize", floats(1, 3, 5, 6), None, np.float32([1, 1, 2, 2]), mode="linear")
# For the kernels that no operator's own sample calls reach.
MORE_CALLS = [
    BILINEAR,
    call("Resize", floats(1, 3, 5, 6), None, np.float32([1, 1, 2, 3])),
    call("ClipByValue", floats(3, 5, low=-9, high=9), scalar(0), scalar(6)),
    call("PReLU", floats(1, 6, 2, 3), weight(6, 1, 1)),
    call("Equal", *[ints(3, 5, low=0, high=2, dtype=np.float32)] * 2),
    call("MaxPool", floats(1, 3, 6, 6), kernel_shape=(2, 2)),
    call("AvgPool", floats(1, 3, 6, 6), kernel_shape=(2, 2)),
    call("AvgPool", floats(1, 3, 6, 6), kernel_shape=(3, 3), pads=(1, 1, 1, 1)),
    call("BatchNorm", floats(2, 6, 3, 5), *[1 + abs(weight(6, seed=i)) for i in range(4)]),
    *(call("Mod", *[ints(3, 5, low=1, high=9, dtype=np.int32)] * 2, fmod=f) for f in (False, True)),
    call("Argmin", ints(3, 5, low=0, high=9, dtype=np.float32)),
    *(
        call(f"Bitwise{name}", *[ints(3, 5, low=0, high=9, dtype=np.int32)] * 2)
        for name in ("And", "Or", "Xor")
    ),
    *(
        call(kind, floats(3, 2, 4), weight(1, gates * 5, 4), weight(1, gates * 5, 5))
        for kind, gates in [("LSTM", 4), ("GRU", 3)]
    ),
    call("Identity", floats(3, 5, dtype=np.float16)),
]


@pytest.fixture(scope="module")
def compiled():
    """For each kernel, the calls that reach it under force_fp16, with nothing on the AI CPU."""
    found = defaultdict(list)
    for each in (*MORE_CALLS, *all_calls()):
        # Rounding may move a quantised value by a whole step.
        if has_lowering(type(each.op)) and each.op.pure and "Quantize" not in str(each):
            try:
                program = mspy.compile(each.graph(), layout="greedy", fuse=False)
                if program.summary.aicpu:  # The 310P has no IsNan, for one.
                    program = mspy.compile(each.graph(), "310B4", layout="greedy", fuse=False)
            except Error:
                continue
            for node in (
                () if program.summary.aicpu or program.summary.refusals else device_ops(program)
            ):
                found[type(node.op)].append((each, program, node))
    return found


@pytest.mark.parametrize("kernel", k.KERNELS.values(), ids=k.KERNELS)
def test_a_kernel_is_lowered_to_and_runs_in_float16_on_the_ai_core(kernel, compiled):
    def reads_floats(node):
        return [x.dtype for x in node.inputs if x.dtype in FLOATS][:1]

    reached = compiled[kernel]
    assert reached, "no sample call lowers to it"
    halves = [each for each in reached if reads_floats(each[2]) == [FLOAT16]]
    assert halves or not any(reads_floats(node) for *_, node in reached)
    for each, program, _ in (halves or reached)[:4]:
        # Inputs that float16 holds, so that a Floor or a comparison decides alike on both sides.
        drawn = each.draw(np.random.default_rng(0))
        inputs = [x.astype(FLOAT16).astype(x.dtype) if x.dtype == FLOAT32 else x for x in drawn]
        exact = mspy.run(each.graph(), inputs)
        for name, ours in program.run(inputs).items():
            assert (ours.dtype, ours.shape) == (exact[name].dtype, exact[name].shape)
            tolerance = 0.01 if ours.dtype in FLOATS else 0
            pair = (x.astype(np.float64) for x in (ours, exact[name]))
            np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance, err_msg=str(each))


def test_every_cann_name_is_one_of_canns_types(shared):
    types = json.loads((shared / "cann/ascend_ir_types.json").read_text())
    assert {kernel.cann for kernel in k.KERNELS.values()} <= set(types)


def test_a_kernel_writes_a_float_that_canns_table_pairs_with_what_it_reads(shared):
    lines = (shared / "cann/aicore_ops.jsonl").read_text().splitlines()
    table = {r["op"]: r for r in map(json.loads, lines) if r["family"] == "Ascend310P"}
    compared = 0
    for kernel in set(k.KERNELS.values()) - {k.Cast}:
        entry = table.get(kernel.cann, {})
        rows = [row.split(",") for row in entry.get("dtype_rows") or ()]
        pairs = {(row[0], row[len(entry["inputs"])]) for row in rows}
        for read, written in kernel.float_rows(chip_named("Ascend310P3")):
            if any(given == read and result.startswith("float") for given, result in pairs):
                compared += 1
                assert (read, written) in pairs, kernel
    assert compared > 50


@pytest.mark.parametrize(
    ("chip", "mode", "reads"),
    [
        ("Ascend310P3", "force_fp16", "float16"),
        ("Ascend310P3", "must_keep_origin_dtype", "float32"),
        ("Ascend910B2", "mixed_bfloat16", "float32"),
    ],
)
def test_a_bilinear_resize_writes_float32(chip, mode, reads):
    program = mspy.compile(BILINEAR.graph(), chip, precision_mode=mode)
    (node,) = (each for each in device_ops(program) if isinstance(each.op, k.ResizeBilinear))
    assert (node.inputs[0].dtype.name, node.output.dtype.name) == (reads, "float32")


def test_device_types_count_bits_and_carry_a_scale():
    nibbles = device_type((16, 64), dtype_named("int4"), FLOAT32, scale=(0.5,))
    blocked = nibbles.stored_as(NZ, nibbles.dtype)
    assert (blocked.bits, blocked.nbytes, blocked.scale) == (4, 512, (0.5,))
    assert nibbles.with_shape([3]).nbytes == 2
    assert nibbles != device_type((16, 64), nibbles.dtype, FLOAT32)


def test_a_compiler_lowers_once_and_forgets_each_target(monkeypatch):
    graph, lowered, lower = graph_of(convnet, x=(1, 3, 8, 8)), [], compiler.lower
    options = [{"keep_dtype": ["stem"]}, {}, {"soc_version": "Ascend910B2"}, {"keep_dtype": "head"}]
    alone = [mspy.compile(graph, **each) for each in options]
    monkeypatch.setattr(compiler, "lower", lambda *given: lowered.append(given) or lower(*given))
    reused = Compiler(graph)
    for each, expected in zip(options, alone, strict=True):
        program = reused.compile(Target.of(**each))
        assert program.variants[0].manifest == expected.variants[0].manifest
        assert program.summary == expected.summary
    assert len(lowered) == 1


@pytest.mark.parametrize("name", ["assign precision", "insert conversions", "fuse"])
def test_a_verifier_names_the_stage_that_has_not_done_its_work(name, monkeypatch):
    idle = [s._replace(run=lambda graph, _: graph) if s.name == name else s for s in stages.STAGES]
    monkeypatch.setattr(stages, "STAGES", idle)
    with pytest.raises(AssertionError, match=f"after `{name}`"):
        mspy.compile(graph_of(lambda x: op("GeLU", x), x=(3, 5)))


def described(kernel, compiled):
    entries = (entry for _, program, _ in compiled[kernel][:2] for entry in program.singleop())
    return next(entry for entry in entries if entry["op"] == kernel.cann)


def test_singleop_has_the_inputs_of_canns_table(shared, compiled):
    lines = (shared / "cann/aicore_ops.jsonl").read_text().splitlines()
    inputs = {entry["op"]: entry["inputs"] for entry in map(json.loads, lines)}
    # The average pools' kernels have further inputs, which a pass of ATC's adds.
    for kernel in set(k.KERNELS.values()) - {k.Concat, k.AvgPool, k.AvgPoolV2}:
        if kernel.cann in inputs:
            assert len(described(kernel, compiled)["input_desc"]) == len(inputs[kernel.cann])


@pytest.mark.parametrize(
    ("kernel", "constants", "attrs"),
    [  # As CANN's headers declare them.
        (k.Conv2D, 0, "strides pads dilations groups data_format offset_x"),
        (k.Conv2DBackpropInput, 0, "input_size strides pads dilations groups data_format"),
        (k.AvgPool, 0, "ksize strides padding data_format"),
        (k.ClipByValue, 0, ""),
        (k.Softmax, 0, "axes"),
        (k.ReduceMean, 0, "axes keep_dims"),
        (k.Concat, 0, "concat_dim N"),
        (k.Split, 0, "split_dim num_split"),
        (k.Argmax, 1, "dtype"),
        (k.Slice, 2, ""),
        (k.ResizeBilinear, 1, "align_corners half_pixel_centers"),
    ],
)
def test_singleop_has_canns_attributes(kernel, constants, attrs, compiled):
    entry = described(kernel, compiled)
    assert [attr["name"] for attr in entry.get("attr", ())] == attrs.split()
    assert sum("const_value" in port for port in entry["input_desc"]) == constants
