"""Plans for real models: their cost, their outputs, and how long planning takes."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np

import mspy

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.mindspore_plans import CASES
from helpers.networks import mlp, transformer

AS_MINDSPORE = {"cost_model": "mindspore_training", "fully_use_devices": True}


def timed(graph, devices, rounds=1, **options):
    """A plan, and the median seconds that it takes."""
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        plan = mspy.shard(graph, devices, **options)
        seconds.append(time.perf_counter() - started)
    return plan, f"{np.median(seconds):.2f}"


def load(model):
    return mspy.load(harness.corpus(f"onnx/{model}.onnx"))


def shapes(model, batch):
    return {name: (batch, *x.shape[1:]) for name, x in harness.corpus_inputs(model).items()}


def batch_of(model, batch):
    """Samples that differ, so that a mixed-up batch shows."""
    rows = harness.corpus_inputs(model).items()
    return {name: np.concatenate([np.roll(x, i, -1) for i in range(batch)]) for name, x in rows}


def difference(actual, expected):
    return f"{max(np.abs(actual[name] - x).max() for name, x in expected.items()):.1e}"


def proof(plan):
    return "yes" if plan.optimal else f"gap {plan.summary.gap:.2%}"


def micros(cost):
    return "none" if cost is None else f"{cost:,.1f}"


def mindspore_cases():
    for name, (build, devices, listed) in CASES.items():
        plan = mspy.shard(build(), devices, **AS_MINDSPORE)
        theirs = mspy.shard(build(), devices, pin=listed, **AS_MINDSPORE)
        same = "yes" if listed.items() <= plan.strategies.items() else "no"
        yield name, f"{plan.cost:,.0f}", f"{theirs.cost:,.0f}", same


def real_models():
    for model in ("minilm", "bert", "resnet50"):
        graph = load(model)
        for batch in (4, 8):
            inputs, baseline = batch_of(model, batch), None
            expected = mspy.run(graph, inputs)
            for devices in (4, 8):
                plan, seconds = timed(graph, devices, input_shape=shapes(model, batch))
                # A batch of 4 can keep only 4 of 8 devices busy.
                baseline = plan.data_parallel_cost or baseline
                yield (
                    *(model, batch, devices, seconds, proof(plan), len(plan.collectives)),
                    micros(plan.cost),
                    micros(baseline) + " (on 4)" * (batch < devices),
                    difference(plan.run(inputs), expected),
                )


def run_under_mpiexec(plan, expected):
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if launcher is None:
        return "no mpiexec"
    with tempfile.TemporaryDirectory() as folder:
        plan.save(f"{folder}/plan")
        files = "--inputs", harness.corpus("onnx/bert.inputs.npz"), "--outputs", f"{folder}/y.npz"
        command = [*harness.MSPY, "run", f"{folder}/plan", *files]
        harness.whole_process([launcher, "-n", plan.devices, *command])
        return difference(np.load(f"{folder}/y.npz"), expected)


def bert_in_half_its_weights():
    graph, inputs = load("bert"), harness.corpus_inputs("bert")
    expected = mspy.run(graph, inputs)
    limit = sum(weight.type.nbytes for weight in graph.constants) // 2
    for devices in (3, 4, 8):
        plan, seconds = timed(graph, devices, input_shape=shapes("bert", 1), memory_limit=limit)
        yield (
            *(devices, seconds, proof(plan), len(plan.collectives)),
            f"{plan.peak_memory_bytes / 1e6:.1f} of {limit / 1e6:.1f}",
            difference(plan.run(inputs), expected),
            run_under_mpiexec(plan, expected) if devices == 4 else "not run",
        )


def planning_times():
    networks = {
        "M5, the 100-layer MLP": (CASES["M5"][0](), None),
        "M6, ResNet-50": (load("resnet50"), shapes("resnet50", 256)),
    }
    for name, (graph, shape) in networks.items():
        for label, options in (("MindSpore's", AS_MINDSPORE), ("time", {})):
            plan, seconds = timed(graph, 8, 5, input_shape=shape, **options)
            yield name, 256, 8, label, seconds, proof(plan)
    for batch, devices in ((1, 64), (64, 64), (1, 1024), (1024, 1024)):
        plan, seconds = timed(load("bert"), devices, input_shape=shapes("bert", batch))
        yield "BERT", batch, devices, "time", seconds, proof(plan)


def growth():
    """Equal layers share their tables, so one MLP has layers of many shapes."""
    widths = (8 * np.random.default_rng(0).integers(40, 128, 1601)).tolist()
    networks = {
        "MLP": lambda layers: mlp(256, *[512] * (layers + 1)),
        "MLP of random widths": lambda layers: mlp(256, *widths[: layers + 1]),
        "transformer": lambda layers: transformer(layers, 4, 128, 12, 768),
    }
    for name, build in networks.items():
        results = [timed(build(layers), 8, memory_limit=2**40) for layers in (25, 100, 400, 1600)]
        yield name, *(s if plan.optimal else f"{s} ({proof(plan)})" for plan, s in results)


def main():
    print(harness.machine())
    found = ["planning, s", "optimal", "collectives"]
    harness.print_table(["case", "cost", "of MindSpore's plan", "same plan"], mindspore_cases())
    harness.print_table(
        ["model", "batch", "devices", *found, "estimate, us", "data parallel", "largest error"],
        real_models(),
    )
    harness.print_table(
        ["BERT at batch 1, devices", *found, "MB per device", "largest error", "under mpiexec"],
        bert_in_half_its_weights(),
    )
    harness.print_table(["network", "batch", "devices", "cost model", *found[:2]], planning_times())
    harness.print_table(["planning on 8 devices, s", "25 layers", "100", "400", "1,600"], growth())


if __name__ == "__main__":
    main()
