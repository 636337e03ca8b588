"""Descriptions of cube kernels, and a way to run them with every pad lane poisoned."""

import numpy as np
from helpers import neon

from mspy.device import from_device, to_device
from mspy.emulator import instruction_sets
from mspy.emulator.manifest import KernelFacts
from mspy.emulator.single import kernel_executable
from mspy.ir.dtypes import dtype_named
from mspy.tbe import program_kernel


def port(shape, dtype="float16", format="NZ", groups=1):
    return {"shape": list(shape), "dtype": dtype, "format": format, "groups": groups}


def matmul(a, b, y, *, transposes=(False, False), bias=None):
    return {
        "op": "MatMul" if len(y["shape"]) == 2 else "BatchMatMul",
        "attrs": {"transpose_x1": transposes[0], "transpose_x2": transposes[1]},
        "inputs": [a, b] + ([port(y["shape"][-1:], bias, "DefaultFormat")] if bias else []),
        "outputs": [y],
    }


def window_attrs(stride, pads, dilation, groups):
    return {
        "stride": [1, 1, *stride],
        "pad_list": list(pads),
        "dilation": [1, 1, *dilation],
        "groups": groups,
    }


def convolution(
    image,
    weight,
    *,
    stride=(1, 1),
    pads=(0, 0, 0, 0),
    dilation=(1, 1),
    dtype="float16",
    result="float16",
    c04=False,
    bias=True,
):
    groups = image[1] // weight[1]
    space = [
        (size + sum(pads[2 * i : 2 * i + 2]) - (taps - 1) * dilation[i] - 1) // stride[i] + 1
        for i, (size, taps) in enumerate(zip(image[2:], weight[2:], strict=True))
    ]
    return {
        "op": "Conv2D",
        "attrs": window_attrs(stride, pads, dilation, groups),
        "inputs": [
            port(image, dtype, "NC1HWC0_C04" if c04 else "NC1HWC0"),
            port(weight, dtype, "FRACTAL_Z_C04" if c04 else "FRACTAL_Z", groups),
            *([port(weight[:1], result, "DefaultFormat")] if bias else []),
        ],
        "outputs": [port([image[0], weight[0], *space], result, "NC1HWC0")],
    }


def executable_for(description, *, hf32=False, overflow="ieee", registry=None, **options):
    emitted = program_kernel(description, registry)
    facts = KernelFacts(emitted.facts, tuple(emitted.outputs), hf32)
    executable = kernel_executable(emitted.document, facts=facts, overflow=overflow, **options)
    return executable, emitted.inputs


def poisoned(array, tensor):
    """The array on the device, with NaN or 99 in its padding. A filter's zeros are its own."""
    device = to_device(array, tensor.format, tensor.groups, dtype=tensor.dtype)
    if tensor.groups == 1 and tensor.format != "C1HWNCoC0":
        real = to_device(np.ones(array.shape), tensor.format, dtype=tensor.dtype) != 0
        device = np.where(real, device, np.array(99 if tensor.dtype.kind in "iu" else np.nan))
    return device.astype(tensor.dtype)


def run(description, arrays, constant=(), **options):
    """The outputs in host layout, once every instruction set and thread count agrees on them.

    The inputs at the positions in `constant` are weights.
    """
    plain, order = executable_for(description, **options)
    (kernel,) = plain.kernels.values()
    inputs = [poisoned(arrays[i], tensor) for i, tensor in zip(order, kernel.inputs, strict=True)]
    options["constants"] = {i: inputs.pop(i) for i in sorted(constant, reverse=True)}
    built = [executable_for(description, isa=isa, **options)[0] for isa in instruction_sets()]
    best = built[0]
    runs = [best.run(inputs, 1), *(executable.run(inputs, 3) for executable in built)]
    runs += [neon.run(built[-1], inputs)] if neon.AVAILABLE else []  # Portable has its tiles.
    outputs = []
    for tensor, *results in zip(kernel.outputs, *runs, strict=True):
        first, *rest = (from_device(y, tensor.format, tensor.ori_shape) for y in results)
        assert all(other.tobytes() == first.tobytes() for other in rest)
        outputs.append(first)
    return outputs[0] if len(outputs) == 1 else outputs


def routines(description):
    launches = executable_for(description)[0].link().schedule.launches
    return [launch.routine for launch in launches]


def summed_in_order(description, x, weight, bias=None):
    """A float16 convolution's float32 sums: by planes of 16 channels, then taps, then channels."""
    attrs, (y,) = description["attrs"], description["outputs"]
    top, bottom, left, right = attrs["pad_list"]
    x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)]).astype(np.float32)
    total, inputs = np.zeros(y["shape"], np.float32), weight.shape[1]
    for plane, *tap, lane in np.ndindex(-(-inputs // 16), *weight.shape[2:], 16):
        if (k := 16 * plane + lane) < inputs:
            axes = zip(tap, attrs["dilation"][2:], attrs["stride"][2:], y["shape"][2:], strict=True)
            window = (slice(i * gap, i * gap + n * step, step) for i, gap, step, n in axes)
            pixels = x[(slice(None), slice(k, None, inputs), *window)]
            total += pixels * weight[(slice(None), k, *tap, None, None)]
    return total if bias is None else total + bias[:, None, None]


def small_integers(description, seed=0):
    """Inputs whose sums every accumulator holds exactly, so that any order gives one answer."""
    random = np.random.default_rng(seed)
    return [
        random.integers(0 if item["dtype"] == "uint8" else -3, 4, item["shape"]).astype(np.float64)
        for item in description["inputs"]
    ]


def normals(description, seed=0):
    random = np.random.default_rng(seed)
    return [
        random.standard_normal(item["shape"], np.float32).astype(dtype_named(item["dtype"]))
        for item in description["inputs"]
    ]
