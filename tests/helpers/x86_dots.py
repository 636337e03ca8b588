"""Runs a product of bytes as it is written for VNNI and AVX-512, on any CPU with AVX2."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from mspy.emulator import instruction_sets
from mspy.emulator.plan import aligned_bytes

AVAILABLE = bool(shutil.which("gcc")) and "avx2" in instruction_sets()
ROOT = Path(__file__).parents[2]
VARIANTS = {
    "avx-vnni": ["-DMS_ISA_AVX2", "-DMS_DOT_EXTENSION"],
    "avx512-vnni": ["-DMS_ISA_AVX512", "-DMS_DOT_EXTENSION"],
    "avx512": ["-DMS_ISA_AVX512"],
}


@functools.cache
def _library(variant):
    flags = ["-Og", "-mavx2", "-mfma", "-mf16c", "-Wno-psabi", "-Icsrc", "-DMS_ISA=spelled"]
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "dots.so")
        command = ["gcc", "-shared", "-fPIC", *flags, *VARIANTS[variant], source, "-o", path]
        subprocess.run(command, cwd=ROOT, check=True)
        return ctypes.CDLL(str(path))


def run(variant, executable, inputs):
    """The int32 result of a program of one product, in its device shape."""
    (kernel,), (launch,) = executable.kernels.values(), executable.link().schedule.launches
    result = np.zeros(kernel.outputs[0].shape, np.int32)
    ports = dict(zip(kernel.inputs + kernel.outputs, [*inputs, result], strict=True))
    arrays = [x if isinstance(x, np.ndarray) else ports[x] for x in launch.operands]
    operands = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
    scratch = aligned_bytes(launch.scratch)
    _library(variant).run(
        launch.params, operands, ctypes.c_void_p(scratch.ctypes.data), ctypes.c_size_t(launch.units)
    )
    return result
