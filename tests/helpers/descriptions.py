"""Small kernel descriptions and registry records."""

from mspy.tbe import Registry
from mspy.tbe.table import RECORDS

WINDOW = {"stride": [1] * 4, "pad_list": [0] * 4, "dilation": [1] * 4}


def tensor(shape=(2, 20, 3, 5), format="DefaultFormat", dtype="float16", **more):
    return {"shape": shape, "dtype": dtype, "format": format, **more}


def node(op, inputs, outputs=None, name=None, **attrs):
    outputs = [tensor()] if outputs is None else outputs
    return {"op": op, "name": name or op, "attrs": attrs, "inputs": inputs, "outputs": outputs}


def group(inputs, *nodes, **more):
    named = [port | {"name": name} for name, port in inputs.items()]
    return {"inputs": named, "nodes": list(nodes), **more}


def registry(op="Custom", inputs=("x",), outputs=("y",), attr=(), **more):
    """One record, ahead of the built-in ones. A slot is a name or a whole entry."""
    slots = {
        key: [{"name": slot} if isinstance(slot, str) else slot for slot in slots]
        for key, slots in [("inputs", inputs), ("outputs", outputs)]
    }
    record = {"op_name": op, "kernel_name": op.lower(), "attr": attr, **slots, **more}
    return Registry([record, *RECORDS])
