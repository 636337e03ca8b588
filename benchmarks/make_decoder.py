"""A Llama-like decoder with seeded weights in a file of their own: make_decoder.py SIZE MODEL.onnx

Its first token is thousands of times larger than the others, as in trained models, so float16
breaks it and `prepare` has to rescale it.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

LOUD_TOKEN, POSITIONS = 0, 2048
_POOL = 2**22 + 15  # Numbers that are drawn. Each weight repeats them from a place of its own.


class Sizes(NamedTuple):
    layers: int
    width: int
    inner: int
    heads: int
    key_heads: int
    vocabulary: int


# Those of SmolLM2-135M, Qwen2.5-0.5B and Qwen2.5-1.5B. As in their exports, the file holds the
# table of embeddings a second time, as the head.
SIZES = {
    "135M": Sizes(30, 576, 1536, 9, 3, 49152),
    "0.5B": Sizes(24, 896, 4864, 14, 2, 151936),
    "1.5B": Sizes(28, 1536, 8960, 12, 2, 151936),
}


class Writer:
    def __init__(self, data, dtype):
        self.nodes, self.tensors, self._data, self._dtype = [], [], data, dtype
        self._rng = np.random.default_rng(0)
        self._pool = self._rng.standard_normal(_POOL, np.float32)

    def __call__(self, operator, *inputs, output=None, **attributes):
        name = f"{operator}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self._constant(np.asarray(x)) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [output or name], name, **attributes))
        return output or name

    def _constant(self, array):
        array = array.astype(self._dtype) if array.dtype.kind == "f" else array
        self.tensors.append(numpy_helper.from_array(array, f"constant_{len(self.tensors)}"))
        return self.tensors[-1].name

    def weight(self, rows, columns, scale, first_row=1):
        start, size = self._data.tell(), rows * columns
        pool = (np.roll(self._pool, self._rng.integers(_POOL)) * scale).astype(self._dtype)
        self._data.write(pool[:columns] * first_row)
        for done in range(columns, size, _POOL):
            self._data.write(pool[::-1][: size - done].tobytes())
        kind = helper.np_dtype_to_tensor_dtype(self._dtype)
        tensor = onnx.TensorProto(
            name=f"weight_{len(self.tensors)}",
            dims=(rows, columns),
            data_type=kind,
            data_location=onnx.TensorProto.EXTERNAL,
        )
        place = {"location": Path(self._data.name).name, "offset": start}
        for key, value in (place | {"length": self._data.tell() - start}).items():
            tensor.external_data.add(key=key, value=str(value))
        self.tensors.append(tensor)
        return tensor.name

    def linear(self, x, rows, columns, gain=1.0, output=None):
        return self("MatMul", x, self.weight(rows, columns, gain * rows**-0.5), output=output)

    def normed(self, x):
        mean = self("ReduceMean", self("Mul", x, x), axes=[-1])
        return self("Div", x, self("Sqrt", self("Add", mean, 1e-5)))


def _mask(op):
    total = op("Gather", op("Shape", "attention_mask"), 1)
    past = op("Gather", op("Shape", "past_key_values.0.key"), 2)
    queries = op("Unsqueeze", op("Range", past, total, 1), [1])
    causal = op("LessOrEqual", op("Range", 0, total, 1), queries)
    return op("Where", op("And", causal, op("Greater", "attention_mask", 0)), 0.0, -65504.0)


def _attention(op, x, layer, sizes, mask, cos, sin):
    size, group = sizes.width // sizes.heads, sizes.heads // sizes.key_heads

    def split(heads):
        rows = op("Reshape", op.linear(x, sizes.width, heads * size), [1, -1, heads, size])
        return op("Transpose", rows, perm=[0, 2, 1, 3])

    def rotated(rows):
        low, high = (op("Slice", rows, [k], [k + size // 2], [3]) for k in (0, size // 2))
        turned = op("Concat", op("Neg", high), low, axis=3)
        return op("Add", op("Mul", rows, cos), op("Mul", turned, sin))

    def cached(kind, rows):
        past, present = f"past_key_values.{layer}.{kind}", f"present.{layer}.{kind}"
        whole = op("Unsqueeze", op("Concat", past, rows, axis=2, output=present), [2])
        return op("Reshape", op("Expand", whole, [1, 1, group, 1, 1]), [1, sizes.heads, -1, size])

    keys = op("Transpose", cached("key", rotated(split(sizes.key_heads))), perm=[0, 1, 3, 2])
    scores = op("Mul", op("MatMul", rotated(split(sizes.heads)), keys), size**-0.5)
    weights = op("Softmax", op("Add", scores, mask))
    mixed = op("MatMul", weights, cached("value", split(sizes.key_heads)))
    return op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), [1, -1, sizes.width])


def write(path, sizes, dtype="float32"):
    dtype, (layers, width, inner, heads, key_heads, vocabulary) = np.dtype(dtype), sizes
    size = width // heads
    angles = np.tile(np.arange(POSITIONS)[:, None] * 1e4 ** -np.arange(0, 1, 2 / size), 2)
    with Path(f"{path}.data").open("wb") as data:
        op = Writer(data, dtype)
        mask = _mask(op)
        cos, sin = (op("Gather", table(angles), "position_ids") for table in (np.cos, np.sin))
        x = op("Gather", op.weight(vocabulary, width, 1, first_row=3000), "input_ids")
        for layer in range(layers):
            mixed = _attention(op, op.normed(x), layer, sizes, mask, cos, sin)
            x = op("Add", x, op.linear(mixed, width, width, 0.5))
            normed = op.normed(x)
            gate, up = (op.linear(normed, width, inner) for _ in range(2))
            hidden = op("Mul", op("Mul", gate, op("Sigmoid", gate)), up)
            x = op("Add", x, op.linear(hidden, inner, width, 0.5))
        op.linear(op.normed(x), width, vocabulary, 3, output="logits")

    def port(name, *shape, kind=dtype):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind), shape)

    caches = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    lengths = {"input_ids": "new", "attention_mask": "total", "position_ids": "new"}
    inputs = [port(name, 1, length, kind=np.dtype(np.int64)) for name, length in lengths.items()]
    inputs += [port(f"past_key_values.{x}", 1, key_heads, "past", size) for x in caches]
    outputs = [port("logits", 1, "new", vocabulary)]
    outputs += [port(f"present.{x}", 1, key_heads, "total", size) for x in caches]
    graph = helper.make_graph(op.nodes, "decoder", inputs, outputs, op.tensors)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    Path(path).write_bytes(model.SerializeToString())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("path", type=Path)
    parser.add_argument("--dtype", choices=("float32", "float16"), default="float32")
    args = parser.parse_args()
    write(args.path, SIZES[args.size], args.dtype)
