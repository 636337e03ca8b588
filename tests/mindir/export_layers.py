"""Have the real MindSpore export and run each section of data/layers.txt, into data/layers.

Usage: export_layers.py [SECTION...]

A line is an expression over the arrays of `INPUTS` and the names of `PRELUDE`. A section becomes
NAME.mindir, which returns all its lines, with NAME.inputs.npz and NAME.expected.npz. One whose name
starts with "dynamic" is exported with open dims.
"""

import ast
import importlib.util
import re
import sys
import tempfile
import zlib
from pathlib import Path

import mindspore as ms
import numpy as np

DATA = Path(__file__).parent / "data"
_rng = np.random.default_rng(0)


def _normal(*shape):
    return _rng.standard_normal(shape, np.float32)


INPUTS = {
    "x": _normal(2, 4, 6, 6),
    "y": _normal(2, 4, 6, 6),
    "odd": _normal(1, 4, 7, 5),
    "cube": _normal(1, 2, 4, 4, 4),
    "v": _normal(2, 3, 8),
    "p": _rng.uniform(0.5, 2, (2, 3, 8)).astype(np.float32),
    "m": _normal(4, 6),
    "mask": _normal(4, 6) > 0,
    "ids": _rng.integers(0, 6, (2, 5), np.int32),
    "labels": np.array([3, 0, 5, 2], np.int32),
}
OPEN_DIMS = {"x": (None, 4, None, None), "v": (None, None, 8)}

PRELUDE = """
import mindspore as ms
from mindspore import mint, nn, ops
from mindspore.mint.nn import functional as F

def assigned(v):
    v = v * 2
    v[0] = 1.0
    v[:, 1:, ::2] = v[:, :2, 1::2] + 1
    return v

def accumulated(v):
    w = v + 1
    w += v
    w *= 2
    return w

def branched(m, n):
    if n > 4:
        return m, n
    if m.sum() > 0:
        m = m * 2
    elif n == 3:
        m = m - 1
    return ops.tanh(m), n + 1

def nested_loops(m, n):
    i = n * 0
    while i < n:
        j = n * 0
        while j <= i:
            m = m * 0.9 + 0.1
            j = j + 1
        m = ops.sin(m)
        i = i + 1
    while m.sum() < 100:
        m = ops.abs(m) * 2
    return m, i

def broken_loop(m):
    while m.max() < 1000:
        m = m * 2
        if m.min() < -20:
            break
        if m.max() < 5:
            continue
        m = m + 1
    return m

def counted_loop(m):
    i = ms.mutable(0)
    while i < 3:
        m = m + m[i]
        i = i + 1
    return m

class Trainer(nn.Cell):
    def __init__(self, optimizer, **settings):
        super().__init__()
        model = nn.SequentialCell(
            nn.Conv2d(4, 2, 3, has_bias=True), nn.ReLU(), nn.Conv2d(2, 2, 3), nn.MaxPool2d(2, 2),
            nn.Flatten(), nn.Dense(18, 6),
        )
        model.update_parameters_name(optimizer.__name__)
        self.loss = nn.WithLossCell(model, nn.SoftmaxCrossEntropyWithLogits(True, "mean"))
        self.optimizer = optimizer(model.trainable_params(), learning_rate=0.1, **settings)
        self.weights = self.optimizer.parameters
        self.value_and_grad = ms.value_and_grad(self.loss, None, self.weights)

    def construct(self, x, labels):
        loss, gradients = self.value_and_grad(x, labels)
        self.optimizer(gradients)
        return loss, [w * 1.0 for w in self.weights]

def shape_branched(v):
    if v.shape[1] > 2:
        return v[:, :2]
    return v * 2

def shape_loop(v):
    total = v[:, 0]
    for i in range(v.shape[1]):
        total = total + v[:, i] * i
    return total
"""


# The names that `nn` gives to what `mint.nn` calls otherwise.
ROLES = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def sections():
    text = re.sub(r"(?m)^#.*", "", (DATA / "layers.txt").read_text())
    blocks = (block.splitlines() for block in text.strip().split("\n\n"))
    return {title.strip("[]"): lines for title, *lines in blocks}


class HoistLayers(ast.NodeTransformer):
    """A layer must be made in `__init__`, so `nn.X(...)(x)` becomes `self.line0_0(x)`."""

    def __init__(self):
        self.layers = []

    def hoisted(self, expression, line):
        self.line, self.first = line, len(self.layers)
        return ast.unparse(self.visit(ast.parse(expression, mode="eval")))

    def visit_Call(self, node):
        self.generic_visit(node)
        if isinstance(node.func, ast.Call):
            name = f"self.line{self.line}_{len(self.layers) - self.first}"
            self.layers.append(f"{name} = {ast.unparse(node.func)}")
            node.func = ast.parse(name, mode="eval").body
        return node


def network(expressions, names, path):
    """MindSpore compiles from source files, so the cell is written to one."""
    hoist = HoistLayers()
    results = [f"({hoist.hoisted(text, line)})," for line, text in enumerate(expressions)]
    path.write_text(
        f"{PRELUDE}\nclass Net(nn.Cell):\n    def __init__(self):\n"
        + "".join(f"        {line}\n" for line in ["super().__init__()", *hoist.layers])
        + f"    def construct(self, {', '.join(names)}):\n        return ({' '.join(results)})\n"
    )
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    ms.set_seed(1)  # For the weights that an optimizer owns.
    net = module.Net()
    for name, weight in net.parameters_and_names():
        owner, _, role = name.rpartition(".")
        if "optimizer" not in owner and weight.dtype == ms.float32:
            rng = np.random.default_rng(zlib.crc32(f"{owner}.{ROLES.get(role, role)}".encode()))
            value = rng.normal(size=weight.shape) / 2
            weight.set_data(ms.Tensor(abs(value) + 0.5 if "var" in role else value, weight.dtype))
    return net


def flat(result):
    if isinstance(result, tuple | list):
        return [array for member in result for array in flat(member)]
    return [result.asnumpy() if hasattr(result, "asnumpy") else np.asarray(result)]


def export(name, lines, folder):
    names = [each for each in INPUTS if re.search(rf"(?<![.\w]){each}\b", " ".join(lines))]
    given = [ms.Tensor(INPUTS[each]) for each in names]
    traced = given
    if name.startswith("dynamic"):
        traced = [ms.Tensor(shape=OPEN_DIMS[each], dtype=ms.float32) for each in names]
    stem, sides = DATA / "layers" / name, [line.split(" ==> ") for line in lines]
    net = network([side[0] for side in sides], names, folder / f"{name}.py")
    ms.export(net, *traced, file_name=str(stem), file_format="MINDIR")
    stem.with_suffix(".mindir").chmod(0o644)
    twin = network([side[-1] for side in sides], names, folder / f"{name}_twin.py")
    results = enumerate(map(flat, twin(*given)))
    expected = {f"line{n}_{i}": array for n, arrays in results for i, array in enumerate(arrays)}
    np.savez(stem.with_suffix(".inputs.npz"), *(INPUTS[each] for each in names))
    np.savez_compressed(stem.with_suffix(".expected.npz"), **expected)


def main(wanted):
    ms.set_device("CPU")
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.device_context.cpu.op_tuning.threads_num(1)  # Its pool spins, and crawls on a busy machine.
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in sections().items():
            if name in wanted or not wanted:
                try:
                    export(name, lines, Path(folder))
                except Exception as error:  # MindSpore raises many kinds.
                    print(name, "failed:", " ".join(str(error).split())[:400], flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
