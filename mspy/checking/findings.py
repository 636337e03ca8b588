"""The one thing that a report leads with, for a sample that fails or cannot be judged."""

import math
from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np

from mspy.checking.bench import Bench, Step
from mspy.checking.nodes.diagnosis import Diagnosis
from mspy.checking.nodes.harm import NOTABLE_SHARE, harmful_overflows
from mspy.checking.nodes.reach import Gap
from mspy.checking.outcome import Outcome
from mspy.checking.report import Divergence, Finding
from mspy.checking.unfolding import shapes_in
from mspy.ir import Array, Node, Value
from mspy.ir.dtypes import FLOATS

_FIX: Final = "`--fix KEEP.cfg` finds the nodes to keep in float32"
_LISTED: Final = 4
_WHAT: Final = {"branch": "branch", "trip": "count", "count": "count", "size": "count"}


def divergence(step: Step) -> Divergence | None:
    if step.emulated.divergence is None:
        return None
    decision, ours = step.emulated.divergence
    ((node, trips), position), theirs = decision.question, decision.answer
    if decision.kind == "branch":
        taken, other = ("then", "else") if ours.item() else ("else", "then")
        detail = f"the device takes `{taken}_branch`, and the reference `{other}_branch`"
    elif decision.kind == "trip":
        stopper, goer = ("reference", "device") if ours.item() else ("device", "reference")
        detail = f"the {stopper} stops after {trips[-1]:,} trips, and the {goer} goes on"
    elif decision.kind == "count":
        detail = f"the device makes {ours.item():,} trips, and the reference {theirs.item():,}"
    elif position < 0:
        a, b = (", ".join(map(str, shapes_in(answer))) for answer in (ours, theirs))
        detail = f"its result has the shape {a} on the device, and {b} in the reference"
    else:
        detail = f"a size that it reads is {ours.tolist()} on the device, not {theirs.tolist()}"
    return Divergence(node.name, node.op_type, detail, step.outcome.name)


def explain(step: Step, bench: Bench) -> tuple[Finding | None, set[Node]]:
    """The finding, and the model's nodes whose overflow is harmful."""
    assert step.lockstep is not None
    target = step.reading.target
    unfolded, outputs, marks = step.unfolded, step.outcome.outputs, bench.judge.marks
    readings, placement = step.lockstep.readings, step.lockstep.placement
    anatomies = bench.device.prepared(unfolded).anatomies
    failing = step.outcome.failing
    for k in failing if not bench.reference.is_own else ():
        own = bench.judge.output(k, step.lockstep.expected[k], step.expected[k], anatomies[k])
        if not own.passed:
            return _unlike_reference(
                own.name, own.detail or f"it is off by {own.relative_distance:.3g}"
            ), set()

    def shows(value: Value, damaged: Array, exact: Array) -> bool:
        if any(decision.value is value for decision in unfolded.decisions):
            return not np.array_equal(damaged, exact)
        positions = (k for k, y in enumerate(unfolded.outputs) if y is value)
        judged = (bench.judge.output(k, damaged, exact, anatomies[k]) for k in positions)
        return any(y.share >= NOTABLE_SHARE for y in judged)

    harmful = harmful_overflows(
        unfolded.graph, step.feed.inputs, readings, placement, target.chip, marks, shows
    )
    diagnosis, finding = Diagnosis(readings, placement, target.chip, marks), None
    if harmful:
        finding = diagnosis.overflow(next(node for node in readings if node in harmful))
    elif step.emulated.divergence and (turn := divergence(step)):
        decision = step.emulated.divergence[0]
        what = _WHAT[decision.kind]
        message = f"rounding changes a {what} at `{turn.node}` ({turn.operator})"
        finding = _turned(
            f"fp16-{what}", turn.node, message, turn.detail, diagnosis, decision.value
        )
    elif (fault := step.emulated.fault) is not None:
        nodes = [node for node in readings if node.name == fault.node]
        indices = [x for node in nodes[:1] for x in node.inputs if x and x.producer]
        index = next((x for x in indices if getattr(x.type, "dtype", None) not in FLOATS), None)
        message = f"rounding changes an index that `{fault.node}` reads"
        cause = fault.message.splitlines()[0]
        finding = _turned("fp16-index", fault.node or "", message, cause, diagnosis, index)
    else:
        finding = diagnosis.loss_behind(
            unfolded.outputs[max(failing, key=lambda k: outputs[k].share)]
        )
    if finding is None:  # The output is an input or a constant, and was only converted.
        y = outputs[failing[0]]
        finding = Finding("fp16-rounding", "", f"the output `{y.name}` is off", (y.detail,), _FIX)
    if step.condition:
        finding = finding._replace(details=(*finding.details, step.condition))
    return finding, {unfolded.sites[node][0] for node in harmful}


def _turned(
    code: str, node: str, message: str, detail: str, diagnosis: Diagnosis, value: Value | None
) -> Finding:
    loss = value and diagnosis.loss_behind(value)
    if loss and loss.code != "fp16-rounding":  # The turn is only a symptom.
        return loss._replace(details=(*loss.details, f"at `{node}`, {detail}"))
    details = (detail, *([f"the error sets in at `{loss.node}`"] if loss else []))
    return Finding(code, node, f"{message} on {diagnosis.chip.name}", details, _FIX)


def _unlike_reference(output: str, detail: str) -> Finding:
    return Finding(
        "unlike-reference",
        "",
        "the model differs from the reference even when it is run exactly",
        (f"in the output `{output}`, {detail}",),
        "the chip is not the cause: look at how the model was converted or quantised",
    )


def unsteady(outcome: Outcome, reasons: Mapping[int, str]) -> Finding:
    position, reason = next(iter(reasons.items()))
    name = outcome.outputs[position].name
    return Finding(
        "reference-unstable",
        "",
        f"float32 itself does not settle the output `{name}` of `{outcome.name}`",
        (reason, "so these marks cannot tell what float16 does to it"),
        f"judge it by what the task needs, as in `--metric {name}=spectrum` for sound, "
        "or set --max_distance and --min_cosine wider than that difference",
    )


def unreached(gaps: Sequence[Gap]) -> Finding:
    node, part, inputs = gaps[0]
    names = ", ".join(f"`{name}`" for name in inputs[:_LISTED]) + " and more" * bool(
        inputs[_LISTED:]
    )
    details = [f"{names or 'chance'} can lead there, and nothing in it was emulated"]
    details += [f"nor does any reach the `{x.part}` of {x.node.label}" for x in gaps[1:]]
    hint = "add a sample that goes there"
    if len(inputs) == 1:
        hint += f", or give `--bind {inputs[0]}=VALUE` if that input never changes"
    message = f"no sample reaches the `{part}` of {node.label}"
    return Finding("unreached", node.name, message, tuple(details), hint)


def not_finite(step: Step, bench: Bench) -> Finding:
    position, node = min(step.outcome.unjudged), None
    y = step.outcome.outputs[position]
    if step.lockstep and bench.reference.is_own:
        readings, value = step.lockstep.readings, step.unfolded.outputs[position]
        earlier = [value.producer]
        while first := next(
            (n for n in earlier if n and not math.isfinite(readings[n].magnitude)), None
        ):
            node, earlier = first, [x.producer for x in first.inputs if x]
    return Finding(
        "reference-not-finite",
        node.name if node else "",
        f"even in float32, the output `{y.name}` of `{step.outcome.name}` is not finite",
        (y.detail, *([f"they first appear at {node.label}"] if node else [])),
        "give inputs that the model is made for. If the output is masked on purpose, judge it with "
        f"`--metric {y.name}=top1`, or leave it out with `--metric {y.name}=ignore`",
    )
