"""Runs a kernel's launches on NEON, cross-compiled and under qemu, where those are installed."""

import atexit
import functools
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from mspy.emulator import instruction_sets
from mspy.emulator.binding import Workspace
from mspy.tbe import Tensor

COMPILER, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
AVAILABLE = all(map(shutil.which, (COMPILER, QEMU))) and "neon" not in instruction_sets()
ROOT = Path(__file__).parents[2]
FLAGS = [
    "-O2",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Icsrc",
    "-fno-schedule-insns",
]


@functools.cache
def _program():
    folder = Path(tempfile.mkdtemp(prefix="mspy-neon-"))
    atexit.register(shutil.rmtree, folder)
    compiler = [*filter(None, [shutil.which("ccache")]), COMPILER, *FLAGS]
    objects = []
    for source in [*ROOT.glob("csrc/*/*.c"), Path(__file__).with_name("replay.c")]:
        objects.append(folder / f"{len(objects)}.o")
        options = ["-DMS_ISA=neon", "-DMS_ISA_NEON", "-c", source.relative_to(ROOT)]
        subprocess.run([*compiler, *options, "-o", objects[-1]], cwd=ROOT, check=True)
    program = folder / "replay"
    subprocess.run([COMPILER, "-static", "-pthread", *objects, "-lm", "-o", program], check=True)
    return program


@functools.cache
def _server(cpu):
    server = subprocess.Popen(
        [QEMU, "-cpu", cpu, _program()], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    atexit.register(server.communicate)
    return server


def _sized(data):
    return struct.pack("<Q", len(data)) + data


def replay(launch, arrays, cpu="max"):
    server = _server(cpu)
    sizes = struct.pack("<4Q", launch.units, max(launch.grain, 1), launch.scratch, len(arrays))
    server.stdin.write(_sized(launch.routine.encode()) + _sized(launch.params) + sizes)
    server.stdin.writelines(_sized(array.tobytes()) for array in arrays)
    server.stdin.flush()
    for array in arrays:
        before, after = array.tobytes(), server.stdout.read(array.nbytes)
        assert len(after) == len(before), f"`{launch.routine}` failed on NEON"
        if after != before:
            array.reshape(-1).view(np.uint8)[:] = np.frombuffer(after, np.uint8)


def run(executable, inputs, cpu="max"):
    """As `executable.run`, for a program of one kernel. `max` has every extension."""
    seen = []
    executable.observe(inputs, seen.append, 1)
    ((_, kernel, read, written, _),) = seen
    outputs = [np.zeros_like(array) for array in written]
    ports = dict(zip(kernel.inputs + kernel.outputs, read + outputs, strict=True))
    workspace = functools.cache(lambda operand: np.zeros(operand.nbytes, np.uint8))

    def array_of(operand):
        if isinstance(operand, Tensor):
            return ports[operand]
        return workspace(operand) if isinstance(operand, Workspace) else operand

    for launch in executable.link().schedule.launches:
        replay(launch, list(map(array_of, launch.operands)), cpu)
    return outputs
