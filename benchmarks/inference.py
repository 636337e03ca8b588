"""`mspy.infer` beside onnx.shape_inference: what each leaves unknown, and how long it takes.

python benchmarks/inference.py [MODEL ...]
"""

import statistics
import sys
import tempfile
from pathlib import Path

import onnx
from harness import ONNX_MODELS, corpus, geometric_mean, machine, print_table, whole_process
from onnx_runs import run, sized_inputs

import mspy

ROUNDS = 5
# Each call is the first of a new process, so no cache is warm. Loading is not timed.
TIMED = """import sys, time
{}
started = time.perf_counter()
infer(model)
print(time.perf_counter() - started)"""
OURS = TIMED.format("from mspy import infer, load; model = load(sys.argv[1])")
THEIRS = TIMED.format(
    "import onnx; infer, model = onnx.shape_inference.infer_shapes, onnx.load(sys.argv[1])"
)


def stripped(model):
    """The model with its weights as inputs, which spares onnx copying them."""
    graph, bare = model.graph, onnx.ModelProto()
    bare.ir_version = model.ir_version
    bare.opset_import.extend(model.opset_import)
    for field in "node", "input", "output", "value_info":
        getattr(bare.graph, field).extend(getattr(graph, field))
    for tensor in graph.initializer:
        if len(tensor.raw_data) > 1024:
            info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            bare.graph.input.append(info)
        else:
            bare.graph.initializer.append(tensor)
    return bare


def tensor_shapes(model):
    """The shape that a file gives each tensor that a node computes, or None."""
    types = {info.name: info.type for info in [*model.graph.value_info, *model.graph.output]}
    shapes = {}
    for node in model.graph.node:
        for name in node.output if node.op_type != "Constant" else ():
            kind = types.get(name, onnx.TypeProto())
            if kind.tensor_type.HasField("shape"):
                shapes[name] = [d.dim_param or d.dim_value for d in kind.tensor_type.shape.dim]
                if not all(d.WhichOneof("value") for d in kind.tensor_type.shape.dim):
                    shapes[name] = None
            elif name and not kind.HasField("sequence_type"):
                shapes[name] = None
    return shapes


def unknown_tensors(shapes):
    """onnx names a dim that it does not know `unk__` and a number."""
    return sum(shape is None or "unk__" in str(shape) for shape in shapes.values())


def wrong_shapes(name, model, shapes):
    """How many shapes differ from those that onnxruntime sees, at two sizes of the inputs."""
    known = {tensor: shape for tensor, shape in shapes.items() if shape is not None}
    model.graph.ClearField("output")
    for tensor in known:
        model.graph.node.append(onnx.helper.make_node("Shape", [tensor], [f"shape of {tensor}"]))
        model.graph.output.add(name=f"shape of {tensor}")
    feeds, wrong = sized_inputs(name), set()
    for feed, seen in zip(feeds, run(model.SerializeToString(), feeds), strict=True):
        sizes = {
            dim.dim_param: size
            for info in model.graph.input
            for dim, size in zip(
                info.type.tensor_type.shape.dim, feed[info.name].shape, strict=True
            )
        }
        for (tensor, shape), real in zip(known.items(), seen, strict=True):
            if [eval(str(dim), {}, sizes) for dim in shape] != real.tolist():
                wrong.add(tensor)
    return len(wrong)


def measure(name, folder):
    path, bare, typed = corpus(f"onnx/{name}.onnx"), folder / "bare.onnx", folder / "typed.onnx"
    model = onnx.load(path)
    onnx.save(stripped(model), bare)
    mspy.save(mspy.infer(mspy.load(path)), typed)
    ours = tensor_shapes(onnx.load(typed))
    theirs = tensor_shapes(onnx.shape_inference.infer_shapes(onnx.load(bare), data_prop=True))
    counts = [len(ours), *map(unknown_tensors, (theirs, ours)), wrong_shapes(name, model, ours)]
    commands = [sys.executable, "-c", THEIRS, bare], [sys.executable, "-c", OURS, path]
    rounds = [[float(whole_process(line).stdout) for line in commands] for _ in range(ROUNDS)]
    return counts, [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def main():
    rows, ratios = [], []
    for name in sys.argv[1:] or ONNX_MODELS:
        with tempfile.TemporaryDirectory() as folder:
            counts, (theirs, ours) = measure(name, Path(folder))
        ratios.append(theirs / ours)
        rows.append(
            [name, *counts, f"{theirs * 1e3:.1f}", f"{ours * 1e3:.1f}", f"{ratios[-1]:.1f}"]
        )
    rows.append(["geometric mean", *[""] * 6, f"{geometric_mean(ratios):.1f}"])
    print(f"{machine()}, onnx {onnx.__version__}")
    counted = "Tensors", "Unknown to onnx", "Unknown to mspy", "Unlike a real run"
    print_table(["Model", *counted, "onnx, ms", "mspy, ms", "Times as fast"], rows)


if __name__ == "__main__":
    main()
