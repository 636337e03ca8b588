"""Seeded networks with a float16 fault planted in them, and the same networks without it."""

import itertools

import numpy as np
from helpers.onnx_text import parse
from onnx import numpy_helper

# Each gives x or |x| exactly. A gain of 1 is harmless, and the one here leaves nothing of x.
FAULTS = {
    "overflow": (3000, "a = Mul(x, g); s = Mul(a, a); r = Sqrt(s); y = Div(r, g)"),
    "underflow": (3e-5, "a = Mul(x, g); s = Mul(a, a); r = Sqrt(s); y = Div(r, g)"),
    "cancellation": (20000, "a = Add(x, g); y = Sub(a, g)"),
}
LAYERS = [
    "p = MatMul(x, w); q = Add(p, b); y = Tanh(q)",
    "p = MatMul(x, w); r = Relu(p); y = Sub(x, r)",
    "p = Gemm(x, w, b); s = Sigmoid(p); y = Mul(p, s)",
    "y = LayerNormalization(x, ones, b)",
    "s = Mul(x, x); m = ReduceMean<axes = [1]>(s); e = Add(m, half); r = Sqrt(e); y = Div(x, r)",
    "p = MatMul(x, w); s = Softmax(p); y = Add(x, s)",
    "m = Greater(x, half); p = Mul(x, half); q = Add(p, quarter); y = Where(m, x, q)",
]
PLACES = ["top", "If", "Loop", "Scan", "function", "If in a Loop"]
# From the logits x and the input `boxes`. The outputs are y and z.
HEADS = {
    "values": "y = Neg(x)",
    "one row": "y = Neg(x)",
    "joined": "s = Sigmoid(x); y = Concat<axis = 1>(boxes, s)",
    "sigmoid": "y = Sigmoid(x)",
    "softmax": "y = Softmax(x)",
    "ArgMax": "y = ArgMax<axis = 1>(x)",
    "TopK": "p = Softmax(x); y, z = TopK(p, three)",
    "TopK boxes": "p = ReduceMax<axes = [1], keepdims = 0>(x); s, k = TopK(p, six); "
    "y = Gather(boxes, k)",
    "NMS": "p = Sigmoid(x); t = Transpose(p); s = Unsqueeze(t, first); "
    "u = Unsqueeze(boxes, first); y = NonMaxSuppression(u, s, three, half, half)",
    "mask": "p = Sigmoid(x); y = Greater(p, half)",
    "float mask": "m = Greater(x, half); y = Cast<to = 1>(m)",
    "selected": "m = Greater(x, half); y = NonZero(m)",
}
CASES = list(itertools.product(HEADS, PLACES, FAULTS))
TRIPS = 2


class Planted:
    """`model` has the fault in its place. `flat` computes the same with no subgraph."""

    def __init__(self, seed, head, place, fault, harmful=True):
        self.rng, self.constants = np.random.default_rng(seed), {}
        self.rows, self.width = int(self.rng.integers(24, 70)), int(self.rng.integers(17, 50))
        gain, text = FAULTS[fault]
        gains = np.ones((self.rows, 1), "f")
        gains[self.rng.integers(self.rows) if head == "one row" else ...] = gain if harmful else 1
        before, after = self._layers("before"), self._layers("after")
        inner = [*self._layers("inner", 1), self._block("fault", text, g=gains)]
        inner.append(self._block("mix", "y = MatMul(x, w)"))
        spread = self._normal(self.width, int(self.rng.integers(5, 20))) * 3 / self.width**0.5
        after += [self._block("logits", "y = MatMul(x, w)", w=spread)]
        last = self._block("head", HEADS[head])
        outputs = "y, z" if "y, z" in HEADS[head] else "y"
        start, end = _chain(before, "x", "in"), _chain([*after, last], "out", "y")
        trips = [("in", "mid", ""), ("mid", "out", "#2")][
            : 1 + ("Loop" in place or place == "Scan")
        ]
        trips[-1] = trips[-1][0], "out", trips[-1][2]
        unrolled = " ".join(_chain(inner, *trip) for trip in trips)
        self.flat = self._model(f"{start} {unrolled} {end}", outputs)
        middle, functions = self._placed(place, inner)
        self.model = self._model(f"{start} {middle} {end}", outputs, functions)

    def sample(self):
        corners = self.rng.uniform(0, 400, (self.rows, 2))
        boxes = np.hstack([corners, corners + self.rng.uniform(100, 240, (self.rows, 2))])
        return {"x": self._normal(self.rows, self.width), "boxes": boxes.astype("f")}

    def _normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def _layers(self, name, most=3):
        picked = self.rng.choice(LAYERS, self.rng.integers(most + 1))
        return [self._block(f"{name}{k}", text) for k, text in enumerate(picked)]

    def _block(self, name, text, **given):
        usual = {
            "w": self._normal(self.width, self.width) / self.width**0.5,
            "b": self._normal(self.width) / 8,
            "ones": np.ones(self.width, "f"),
            "half": np.float32(0.5),
            "quarter": np.float32(0.25),
            "first": np.int64([0]),
            "three": np.int64([3]),
            "six": np.int64([6]),
        }
        statements = [_Statement(each) for each in text.split("; ")]
        read = {x for each in statements for x in each.inputs}
        constants = {key: x for key, x in (usual | given).items() if key in read}
        self.constants |= {f"{name}_{key}": x for key, x in constants.items()}
        return name, statements, set(constants)

    def _placed(self, place, inner):
        kind, body = f"float[{self.rows},{self.width}]", _chain(inner, "state", "next")
        self.constants |= {"trips": np.int64(TRIPS), "steps": np.zeros(TRIPS, "f")}
        self.constants |= {"zero": np.float32(0)}

        def branch(x, y):
            return f"""size = Abs({x})  most = ReduceMax<keepdims = 0>(size)
                go = Greater(most, zero)
                [choice] {y} = If(go) <
                    then_branch = a () => ({kind} taken) {{ {_chain(inner, x, "taken")} }},
                    else_branch = b () => ({kind} other) {{ other = Identity({x}) }}>"""

        if place == "function":
            names = ", ".join(f"{name}_{key}" for name, _, keys in inner for key in sorted(keys))
            head = '<domain: "local", opset_import: ["" : 17]>'
            return (
                f"out = local.F(in, {names})",
                f"{head} F (state, {names}) => (next) {{ {body} }}",
            )
        if place == "Scan":
            graph = f"b ({kind} state, float step) => ({kind} next) {{ {body} }}"
            return f"out = Scan<num_scan_inputs = 1, body = {graph}>(in, steps)", ""
        if "Loop" in place:
            graph = f"""b (int64 i, bool on, {kind} state) => (bool more, {kind} next) {{
                more = Identity(on)  {body if place == "Loop" else branch("state", "next")} }}"""
            return f'out = Loop<body = {graph}>(trips, "", in)', ""
        return (branch("in", "out") if place == "If" else _chain(inner, "in", "out")), ""

    def _model(self, body, outputs, functions=""):
        inputs = f"float[{self.rows},{self.width}] x, float[{self.rows},4] boxes"
        model = parse(f"g ({inputs}) => ({outputs}) {{ {body} }} {functions}")
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(x), name) for name, x in self.constants.items()
        )
        return model


class _Statement:
    def __init__(self, text):
        outputs, _, call = text.partition(" = ")
        self.operator, _, inputs = call.removesuffix(")").rpartition("(")
        self.inputs, self.outputs = inputs.split(", "), outputs.split(", ")


def _chain(blocks, first, last, trip=""):
    """The blocks in a row, as ONNX's text. A node's name is the same on each trip, up to a `#`."""
    lines, x = [] if blocks else [f"{last} = Identity({first})"], first
    for block in blocks:
        name, statements, constants = block
        y = last if block is blocks[-1] else f"{name}_y{trip[1:]}"
        names = {"x": x, "y": y, "z": "z", "boxes": "boxes"} | {k: f"{name}_{k}" for k in constants}
        for each in statements:
            inputs, outputs = (
                ", ".join(names.get(k, f"{name}_{k}{trip[1:]}") for k in side)
                for side in (each.inputs, each.outputs)
            )
            label = f"{name}/{each.outputs[0]}{trip}"
            lines.append(f'["{label}"] {outputs} = {each.operator}({inputs})')
        x = y
    return " ".join(lines)
