"""Option strings, and the small files that options name. The first byte says which it is."""

import io
import tempfile
from pathlib import Path

import numpy as np
from helpers.onnx_text import parse, read

import mspy
from mspy.ascend import Target
from mspy.ascend.profiles import static_graphs
from mspy.ascend.target import read_keep_dtype, read_mixlist
from mspy.cli.shard import parse_bytes
from mspy.formats.arrays import load_arrays

MODEL = parse("g (float[n,m] x, float[m] b) => (y) { [add] s = Add(x, b)  [relu] y = Relu(s) }")
SHAPES = "x:4,4;b:4"


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


# How each option is used, given its text or its file, and examples of it.
OPTIONS = [
    (lambda g, text, _: mspy.infer(g, text), [b"x:2,3;b:3", b" x : -1, 1~9 ;"]),
    (lambda g, text, _: static_graphs(g, "x:-1,3;b:3", text, None), [b"1,2,8"]),
    (lambda g, text, _: static_graphs(g, "x:-1,-1;b:-1", None, text), [b"1,3,3;2,4,4"]),
    (lambda g, text, _: Target.of(*text.split(" ", 1)), [b"Ascend910B2 allow_mix_precision"]),
    (lambda g, text, _: parse_bytes(text), [b"1.5GiB", b"1e6"]),
    (
        lambda g, _, path: mspy.compile(g, input_shape=SHAPES, keep_dtype=read_keep_dtype(path)),
        [b"add\r\nOpType::Relu\n", "relu".encode("utf-16")],
    ),
    (
        lambda g, _, path: Target.of("Ascend910A", "mixed_float16", None, read_mixlist(path)),
        [b'{"black-list": {"to-add": ["Add"], "to-remove": ["Pow"]}, "white-list": {}}'],
    ),
    (
        lambda g, _, path: mspy.shard(g, devices=4, input_shape=SHAPES, pin=path),
        [
            b'{"add": [[2, 2], [2]]}',
            b'{"parallel_strategy_item": {"relu": {"parallel_strategy": [[4, 1]]}}}',
        ],
    ),
    (
        lambda g, _, path: mspy.run(g, load_arrays(path)),
        [
            saved(np.savez, x=np.ones((2, 1)), b=np.ones(1, ">f4")),
            saved(np.savez_compressed, np.ones((2, 1)), np.ones(1)),
            saved(np.save, np.ones(2)),
        ],
    ),
]


def seeds():
    return [bytes([kind]) + text for kind, (_, texts) in enumerate(OPTIONS) for text in texts]


def consume(data):
    use, _ = OPTIONS[sum(data[:1]) % len(OPTIONS)]
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data[1:])
        use(read(MODEL), data[1:].decode(errors="surrogateescape"), file.name)
