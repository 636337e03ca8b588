"""Generated models of any number of nodes, for the benchmarks of how time grows with a graph."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def model_of(nodes, constants, shape):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    nodes[-1].output[0] = "y"
    graph = helper.make_graph(nodes, "generated", [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


class Draft:
    def __init__(self):
        self.nodes, self.constants = [], []

    def add(self, op_type, *inputs, **attributes):
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, array, name=None):
        name = name or f"number_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(array), name))
        return name


def chain(length):
    """Blocks of ten: a Reshape to a target computed from Shape, and five elementwise nodes."""
    draft, rng = Draft(), np.random.default_rng(0)
    for name, numbers in {"zero": 0, "first": [0], "flat": [32], "cut": [4, 8]}.items():
        draft.constant(numbers, name)
    add, x = draft.add, "x"
    for block in range(length // 10):
        batch = add("Unsqueeze", add("Gather", add("Shape", x), "zero"), "first")
        x = add("Reshape", x, add("Concat", batch, "cut" if block % 2 else "flat", axis=0))
        scaled = add("Mul", x, draft.constant(np.float32(rng.uniform(0.9, 1.1))))
        x = add("Neg", add("Add", add("Tanh", scaled), add("Relu", x)))
    return model_of(draft.nodes, draft.constants, ["batch", 4, 8])


def transformer(length, tokens=8, heads=2, width=32):
    """Small encoder layers of 29 nodes, each with weights of its own."""
    draft, rng = Draft(), np.random.default_rng(0)
    add = draft.add
    apart = draft.constant([0, tokens, heads, width // heads])
    together = draft.constant([0, tokens, width])
    scale = draft.constant(np.float32((width // heads) ** -0.5))

    def weight(*shape, size, mean=0):
        return draft.constant(rng.normal(mean, size, shape).astype(np.float32))

    def linear(x, size=width**-0.5):
        return add(
            "Add", add("MatMul", x, weight(width, width, size=size)), weight(width, size=size / 9)
        )

    def norm(x):
        return add(
            "LayerNormalization", x, weight(width, size=0.1, mean=1), weight(width, size=0.1)
        )

    def by_head(x, perm):
        return add("Transpose", add("Reshape", linear(x), apart), perm=perm)

    x, slight = "x", 0.3 / length**0.5  # The layers together add about as much as came in.
    for _ in range(length // 30):
        h = norm(x)
        q, k, v = (by_head(h, perm) for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
        mixed = add("MatMul", add("Softmax", add("Mul", add("MatMul", q, k), scale)), v)
        h = add("Reshape", add("Transpose", mixed, perm=[0, 2, 1, 3]), together)
        x = add("Add", x, linear(h, slight))
        x = add("Add", x, linear(add("Relu", linear(norm(x))), slight))
    return model_of(draft.nodes, draft.constants, ["batch", tokens, width])
