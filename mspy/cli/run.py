"""`mspy run`."""

import contextlib
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

import mspy
from mspy import loops
from mspy.cli import console, options
from mspy.formats.arrays import load_arrays, save_arrays
from mspy.passes.inputs import Inputs
from mspy.support.errors import FileError, UsageError


@click.command("run")
@click.argument("source", metavar="MODEL_OR_DIR", type=options.PATH)
@click.option("--inputs", type=options.PATH, metavar="IN.npz", help="The inputs, by name.")
@click.option("--outputs", type=options.PATH, metavar="OUT.npz", help="Where to save the outputs.")
@options.threads
@click.option("--profile", is_flag=True, help="Print time, GFLOP/s and GB/s by kernel.")
def command(
    source: Path, inputs: Path | None, outputs: Path | None, threads: int | None, profile: bool
) -> None:
    """Run a model exactly, a compiled folder on the emulator, or every rank of a sharded folder.

    Under `mpiexec -n N`, each process runs one rank of a sharded folder.
    """
    compiled, sharded = ((source / name).exists() for name in ("program.json", "plan.json"))
    with contextlib.ExitStack() as loading:
        if not (compiled or source.is_file()):  # Perhaps a plan that only this rank cannot find.
            from mspy.parallel.mpi import failure_ends_job

            loading.enter_context(failure_ends_job())
        if outputs is not None:
            options.require_writable(outputs, source, inputs)
        if source.is_dir() and not (compiled or sharded):
            raise FileError(
                f"the folder `{source}` has no program.json or plan.json",
                hint="give a model, or a folder that `mspy compile` or `mspy shard` wrote",
            )
        if profile and not compiled:
            raise UsageError(
                "--profile times the kernels of a compiled folder", hint="run `mspy compile` first"
            )
        if threads is not None:
            loops.set_threads(threads)
        given: Inputs = {} if inputs is None else load_arrays(inputs)
        started = time.perf_counter()
        load = mspy.load_program if compiled else mspy.load_plan if sharded else mspy.load
        loaded: Any = load(source)
    if compiled:
        results = loaded.run(given, threads=threads)
    elif sharded:
        from mspy.parallel.mpi import launched_rank

        results = loaded.run(given)
        if launched_rank():  # Rank 0 writes and speaks for the job.
            return
    else:
        results = mspy.run(loaded, given)
    seconds = time.perf_counter() - started
    if outputs is not None:
        save_arrays(outputs, results)
    if profile:
        from mspy.cli.profile import show_profile

        # A second run, since the first also pays for paging the weights in.
        show_profile(loaded.profile(given, threads)[1])
        console.say()
    console.table(_described(*pair) for pair in results.items())
    console.note(f"ran in {seconds:.2f} s" + (f", and wrote {outputs}" if outputs else ""))


def _described(name: str, result: Any) -> tuple[str, str]:
    if not isinstance(result, np.ndarray):
        return name, type(result).__name__
    return name, str(mspy.TensorType(result.dtype, result.shape))
