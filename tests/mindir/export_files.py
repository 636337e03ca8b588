"""Have the real MindSpore write the odd kinds of files in data/files."""

from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.train import serialization

FOLDER = Path(__file__).parent / "data" / "files"
X = ms.Tensor(np.arange(6, dtype=np.float32).reshape(2, 3) / 8)


class Arguments(nn.Cell):
    def construct(self, pair, count):
        return pair[0] * count, (pair[1] - pair[0], None, (pair[1] + count,))


class Unknown(nn.Cell):
    """Has primitives that mspy does not know, with one result and with two."""

    def construct(self, x):
        peaks, places = ops.cummax(ops.erfinv(x + 0), 1)
        return ops.relu(ops.relu(peaks)), places


class Printing(nn.Cell):
    def construct(self, x):
        ops.print_("first", x.sum())
        ops.print_("second", x.max())
        return x * 2


class Counting(nn.Cell):
    def construct(self, limit):
        trips = limit * 0
        while trips < limit:
            trips = trips + 1
        return trips


def export(net, name, *inputs, **settings):
    ms.export(net, *inputs, file_name=str(FOLDER / name), file_format="MINDIR", **settings)


def main():
    ms.set_device("CPU")
    ms.set_context(mode=ms.GRAPH_MODE)
    export(Arguments(), "arguments", ms.mutable((X, X)), ms.mutable(3))
    export(Unknown(), "unknown", X)
    export(Printing(), "printing", X)
    export(Counting(), "counting", ms.Tensor(1, ms.int32))
    weight, bias = np.arange(12, dtype=np.float32).reshape(4, 3), np.float32([1, 2, 3, 4])
    dense = nn.Dense(3, 4, ms.Tensor(weight), ms.Tensor(bias))
    ms.save_checkpoint(dense, str(FOLDER / "dense.ckpt"))
    for mode in "AES-GCM", "AES-CBC", "SM4-CBC":
        export(dense, mode, X, enc_key=b"0123456789ABCDEF", enc_mode=mode)
    serialization.TOTAL_SAVE = 0  # The size from which it keeps weights in files of their own.
    export(dense, "external", X)
    for path in FOLDER.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


if __name__ == "__main__":
    main()
