"""A model must pass whatever the unknown fusions and overflow modes turn out to be."""

import numpy as np
import pytest
from helpers.onnx_text import read
from helpers.spelled import GELU, LAYER_NORM, NORM_NODES, spelled_model

import mspy
from mspy.ascend import Compiler
from mspy.cann.options import AtcOptions
from mspy.checking.device import Device
from mspy.porting.concluding import new_check

CALM = np.random.default_rng(0).standard_normal((4, 32)).astype("f4")
SPIKED = np.where(np.arange(32) == 3, np.float32(600), CALM)  # Only its squares overflow.
NORM = read(spelled_model(LAYER_NORM))
# Clamped, the square is as good as any large number. Inf times 0 is not.
GATED = "[square] s = Mul(x, x)  [gate] g = Relu(x)  [product] p = Mul(s, g)  y = Tanh(p)"


def test_a_fused_norm_takes_large_squares_and_reports_each_node():
    report = mspy.check(NORM, {"x": SPIKED}, "Ascend310P3")
    assert report.passed and not report.overflows
    nodes = {node.node: node for node in report.nodes}
    assert list(nodes) == NORM_NODES
    assert nodes["square"].high > 65504 and nodes["square"].headroom is None
    assert nodes["variance"].headroom > 0 and nodes["shift"].error < 0.001


@pytest.mark.parametrize("chip", ["Ascend310P3", "Ascend910B2"])
def test_a_variance_that_overflows_is_laid_to_its_node(chip):
    report = mspy.check(NORM, {"x": CALM * 1000}, chip, fix=True)
    assert (report.finding.code, report.finding.node) == ("fp16-overflow", "variance")
    assert [(each.node, each.values, each.harmful) for each in report.overflows] == [
        ("variance", 4, True)
    ]
    assert not any("this arises" in line for line in report.finding.details)
    assert report.passed_with_fix and set(report.keep_dtype) >= set(NORM_NODES) - {"cast"}


@pytest.mark.parametrize("samples", [[SPIKED], [CALM, SPIKED, CALM]])
def test_an_unconfirmed_fusion_cannot_save_a_model(samples):
    samples = [{"x": x} for x in samples]
    report = mspy.check(NORM, samples, "Ascend910B2", fix=True)
    assert (report.accurate, report.finding.node) == (False, "square")
    assert "if ATC does not fuse a spelled-out LayerNorm" in report.finding.details[-1]
    assert [each.node for each in report.overflows if each.harmful] == ["square"]
    assert report.passed_with_fix
    assert mspy.check(NORM, samples, "Ascend910B2", keep_dtype=report.keep_dtype).passed


def test_an_unconfirmed_fusion_can_break_a_model():
    """Far out, the tanh approximation has the wrong tail, in float32 too."""
    graph, x = read(spelled_model(GELU)), CALM / 10 - 3.5
    report = mspy.check(graph, {"x": x}, precision_mode="must_keep_origin_dtype")
    assert (report.accurate, report.finding.code) == (False, "gelu-approximation")
    assert "if ATC fuses a spelled-out GELU" in report.finding.details[-1]


def test_pow_may_or_may_not_be_on_the_black_list():
    body = "p = MatMul(x, w)  [square] s = Pow(p, two)  y = Sqrt(s)"
    graph = read(spelled_model(body, "float[4,32] x, float[32,32] w"))
    inputs = {"x": SPIKED, "w": np.eye(32, dtype="f4")}
    report = mspy.check(graph, inputs, "Ascend910B2", precision_mode="allow_mix_precision")
    assert "if ATC fuses Pow 2" in report.finding.details[-1]


def test_the_310b_must_pass_in_both_overflow_modes():
    graph, inputs = read(spelled_model(GATED)), [{"x": CALM}, {"x": -SPIKED}]
    assert mspy.check(graph, inputs, "Ascend310P3").passed
    report = mspy.check(graph, inputs, "Ascend310B4", fix=True)
    assert [sample.accurate for sample in report.samples] == [True, False]
    assert "if an overflow gives Inf" in report.finding.details[-1]
    assert report.passed_with_fix and "square" in report.keep_dtype


def test_each_reading_of_a_stream_has_its_own_state():
    body = "s = Mul(x, x)  next = Sub(s, s)  y = Add(h, x)"
    graph = read(
        spelled_model(body, "float[4,32] x, float[4,32] h", "float[4,32] y, float[4,32] next")
    )
    steps = [{"x": x} for x in (CALM, SPIKED, CALM, CALM)]
    report = mspy.check(
        graph, steps, "Ascend310B4", feedback={"next": "h"}, metric={"next": "ignore"}
    )
    assert [sample.accurate for sample in report.samples] == [True, True, False, True]


@pytest.mark.parametrize(
    ("body", "chip", "programs"),
    [
        (LAYER_NORM, "Ascend310P3", 1),
        (LAYER_NORM, "Ascend910B2", 2),
        (GELU, "Ascend310P3", 2),
        ("y = Pow(x, two)", "Ascend910B2", 1),
        (GATED, "Ascend310B4", 1),
    ],
)
def test_a_reading_that_cannot_differ_is_not_compiled(body, chip, programs, monkeypatch):
    calls, compile = [], Compiler.compile
    monkeypatch.setattr(Compiler, "compile", lambda *given: calls.append(1) or compile(*given))
    assert mspy.check(read(spelled_model(body)), [{"x": CALM}, {"x": -CALM}], chip).passed
    assert len(calls) == programs


@pytest.mark.parametrize(("lost", "runs"), [(1.0, 2), (1e-6, 1)])
def test_a_trial_that_is_lost_tries_no_other_reading(lost, runs, monkeypatch):
    check = new_check(read(spelled_model(GELU)), [{"x": CALM}], AtcOptions.of("Ascend310P3"))
    (report, bench, _), calls, run = check.run(remembers=True), [], Device.run
    monkeypatch.setattr(Device, "run", lambda *given: calls.append(1) or run(*given))
    (step,) = bench.steps(check.samples, report.target, lost=lost)
    assert step.outcome.accurate and len(calls) == runs


def test_many_samples_run_fused_and_are_judged_alike():
    report = mspy.check(read(spelled_model(GELU)), [{"x": CALM}] * 8)
    assert len({each.relative_distance for each in report.samples}) == 1
