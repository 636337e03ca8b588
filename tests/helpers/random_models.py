"""Seeded random graphs that mix layouts, with dims that 16 mostly does not divide."""

import math

import numpy as np
from helpers.ascend import attention, graph_of, op, scalar, weight

SIZES = [1, 2, 3, 5, 7, 16, 17, 20, 32, 33]
MAX_ELEMENTS = 40_000


class Grower:
    """Each `grow_` method adds a layer on a value, or gives None where it does not apply."""

    def __init__(self, rng, values):
        self.rng, self.values = rng, list(values)

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def axis(self, x):
        return int(self.rng.integers(x.rank))

    def weight(self, *shape, **options):
        return weight(*shape, seed=int(self.rng.integers(1000)), **options)

    def grow_unary(self, x):
        # Most of these are not 0 at 0, so they fill the pad lanes.
        return op(self.pick(["Sigmoid", "Tanh", "ReLU", "Cos", "Softplus", "GeLU", "Neg"]), x)

    def grow_reciprocal(self, x):
        return op("RealDiv", scalar(1), op("Add", op("Abs", x), scalar(0.5)))

    def grow_constant_operand(self, x):
        shape = [self.pick([1, size]) for size in x.shape[self.rng.integers(x.rank + 1) :]]
        other = self.rng.uniform(0.5, 1.5, shape).astype(np.float32)
        return op(self.pick(["Add", "Mul", "Sub", "Maximum"]), *self.pick([(x, other), (other, x)]))

    def grow_binary(self, x):
        def fits(y):
            pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
            return all(1 in (m, n) or m == n for m, n in pairs)

        return op(
            self.pick(["Add", "Mul"]), x, op("Tanh", self.pick(list(filter(fits, self.values))))
        )

    def grow_select(self, x):
        return op("Select", op("Greater", x, scalar(0)), x, op("Mul", x, scalar(0.25)))

    def grow_dense(self, x):
        width = self.pick(SIZES)
        return op("Add", op("MatMul", x, self.weight(x.shape[-1], width)), self.weight(width))

    def grow_gram(self, x):
        if x.rank >= 2:
            flipped = op("Transpose", x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2))
            return op("MatMul", op("Tanh", x), op("Mul", flipped, scalar(1 / x.shape[-1])))
        return None

    def grow_convolution(self, x):
        if x.rank not in (3, 4):
            return None
        channels, axes, k = x.shape[1], x.rank - 2, self.pick([1, 3])
        group = self.pick([1, 1, channels])
        filters = group * self.pick([1, 2]) if group > 1 else self.pick(SIZES)
        window = {"pads": (k // 2,) * 2 * axes, "strides": (self.pick([1, 2]),) * axes}
        if self.rng.random() < 0.25:
            w = self.weight(channels, filters // group, *[k] * axes, scale=0.2)
            return op("ConvTranspose", x, w, self.weight(filters), group=group, **window)
        w = self.weight(filters, channels // group, *[k] * axes)
        return op("Conv", x, w, self.weight(filters), group=group, **window)

    def grow_channels_last(self, x):
        if x.rank != 4:
            return None
        y = self.grow_unary(self.grow_dense(self.grow_norm(op("Transpose", x, perm=(0, 2, 3, 1)))))
        return self.pick([y, op("Transpose", y, perm=(0, 3, 1, 2))])

    def grow_attention(self, x):
        if x.rank != 3 or x.shape[-1] < 16:
            return None
        return attention(op("Tanh", x), self.pick([k for k in (1, 2, 3) if x.shape[-1] % k == 0]))

    def grow_recurrent(self, x):
        if x.rank != 3 or x.shape[0] > 5:
            return None
        (kind, gates), hidden = self.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)]), self.pick(SIZES)
        w, r = (self.weight(1, gates * hidden, n, scale=n**-0.5) for n in (x.shape[2], hidden))
        return op(kind, x, w, r, hidden_size=hidden)

    def grow_pool(self, x):
        if x.rank not in (3, 4):
            return None
        axes = x.rank - 2
        window = {"kernel_shape": (3,) * axes, "pads": (1,) * 2 * axes, "strides": (2,) * axes}
        return op(
            self.pick(["MaxPool", "AvgPool"]), x, ceil_mode=self.pick([False, True]), **window
        )

    def grow_reduction(self, x):
        kind = self.pick(["ReduceMean", "ReduceMax", "ReduceMin"])
        axes = list({self.axis(x), self.axis(x)})
        return op(kind, x, axes, keepdims=x.rank <= 2 or self.pick([True, True, False]))

    def grow_centred(self, x):
        return op("Sub", x, op("Mul", op("ReduceMean", x, [self.axis(x)]), scalar(0.5)))

    def grow_softmax(self, x):
        return op("Add", x, op("Softmax", x, axis=self.pick([-1, self.axis(x)])))

    def grow_norm(self, x):
        # A nearly constant row would magnify its rounding errors without the large epsilon, and
        # leave nothing but them without the sum.
        scale = 1 + self.weight(x.shape[-1])
        return op("Add", x, op(self.pick(["LayerNorm", "RmsNorm"]), x, scale, epsilon=0.5))

    def grow_transpose(self, x):
        return op("Transpose", x, perm=tuple(self.rng.permutation(x.rank).tolist()))

    def grow_reshape(self, x):
        shape, axis = list(x.shape), self.axis(x)
        if x.rank > 4 or (x.rank > 2 and axis and self.rng.random() < 0.5):
            axis = axis or 1
            shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
        else:
            factor = self.pick([k for k in range(1, 17) if shape[axis] % k == 0])
            shape[axis : axis + 1] = [shape[axis] // factor, factor]
        y = op("Reshape", x, shape)
        return self.pick([y, self.grow_transpose(y)])

    def grow_concat(self, x):
        other = self.pick([y for y in self.values if y.shape == x.shape])
        return op("Concat", x, other, axis=self.axis(x))

    def grow_slice(self, x):
        axis = self.axis(x)
        size = x.shape[axis]
        start, step = self.pick([0, size // 2, 16 * (size > 16)]), self.pick([1, 1, 2, -1])
        if size == 1 or (start, step) == (0, 1):
            return None  # It would take everything.
        return op("StridedSliceOnnx", x, [start], [999 * np.sign(step).item()], [axis], [step])

    def grow_split(self, x):
        axis = self.axis(x)
        if (size := x.shape[axis]) < 2:
            return None
        first = 16 if size > 16 else size // 2
        return self.pick(op("Split", x, [first, size - first], axis=axis, num_outputs=2))

    def grow_pad(self, x):
        mode = self.pick(["constant", "edge"])
        return op("Pad", x, [1, 2], None, [self.axis(x)], mode=mode)

    def grow(self, layers):
        growers = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        while layers:
            y = self.pick(growers)(self.pick(self.values[-3:]))
            if y is not None and math.prod(y.shape) <= MAX_ELEMENTS:
                self.values.append(y)
                layers -= 1
        return [self.values[-1], self.pick(self.values)]


def random_model(seed, layers=10):
    rng = np.random.default_rng(seed)
    shape = [int(rng.integers(1, 3)), *rng.choice(SIZES, rng.integers(1, 4)).tolist()]
    return graph_of(lambda *inputs: Grower(rng, inputs).grow(layers), a=shape, b=shape)
