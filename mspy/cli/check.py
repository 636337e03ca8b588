"""`mspy check`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from mspy.ascend import Target
from mspy.cli import console, options, verdict
from mspy.cli.target import target_options
from mspy.formats.arrays import load_arrays
from mspy.formats.loading import load
from mspy.ir import Graph
from mspy.passes.inputs import ordered_inputs
from mspy.precision.atc import atc_command
from mspy.precision.checker import check_target
from mspy.precision.metrics import Marks
from mspy.support.errors import InputError

FAILED = 1


@click.command("check")
@options.model
@click.argument("more_inputs", nargs=-1, type=options.PATH, metavar="")
@click.option(
    "--inputs",
    type=options.PATH,
    multiple=True,
    metavar="IN.npz...",
    help="One or more files of real inputs.  [default: seeded inputs]",
)
@options.input_shape
@target_options
@click.option(
    "--fix", type=options.PATH, metavar="KEEP.cfg", help="Search for nodes to keep in float32."
)
@click.option("--html", type=options.PATH, metavar="FILE", help="Write the report as a web page.")
@click.option(
    "--min_cosine", default=Marks().min_cosine, show_default=True, help="An output's mark."
)
@click.option(
    "--max_distance", default=Marks().max_distance, show_default=True, help="Its other mark."
)
@options.as_json
@click.pass_context
def command(
    context: click.Context,
    model: Path,
    inputs: tuple[Path, ...],
    more_inputs: tuple[Path, ...],
    input_shape: str | None,
    target: Target,
    fix: Path | None,
    html: Path | None,
    min_cosine: float,
    max_distance: float,
    as_json: bool,
) -> int:
    """Emulate a model on the chip, compare it with an exact run, and say where float16 breaks it.

    Exits with 1 if the model as given fails, even when --fix finds a fix.
    """
    files = (*inputs, *more_inputs)
    for output in filter(None, (fix, html)):
        options.require_writable(output, model, *files)
    graph = load(model)
    samples = _samples(graph, files) if files else None
    report = check_target(
        graph, samples, input_shape, target, Marks(min_cosine, max_distance), bool(fix)
    )
    if report.seeded and graph.inputs:
        console.show_warning(
            f'checking on seeded inputs of the shapes "{report.input_shape}". Real inputs are '
            "better, since overflows depend on the data: give them with --inputs"
        )
    keep_dtype = context.params["keep_dtype"]
    if fix and report.passed_with_fix:
        report.save_fix(fix)
        keep_dtype = fix if report.keep_dtype else None
        _warn_of_made_up_names(graph, report.keep_dtype or ())
    atc = atc_command(report, model, keep_dtype, context.params["modify_mixlist"])
    if html:
        report.save_html(html, model.name, atc)
    if as_json:
        console.say_json(report.to_json() | {"atc": atc})
    else:
        verdict.show(report, model.name, fix)
        if graph.opset is None:
            console.say("\nATC reads ONNX, not MindIR: export the model first, as `mspy.save` can.")
        console.say(f"\n{atc}")
    return 0 if report.passed else FAILED


def _samples(graph: Graph, files: Sequence[Path]) -> list[dict[str, Any]]:
    names, samples = [x.name for x in graph.inputs], []
    for path in files:
        try:
            samples.append(dict(zip(names, ordered_inputs(names, load_arrays(path)), strict=True)))
        except InputError as error:
            raise InputError(f"`{path}`: {error.message}", hint=error.hint) from None
    return samples


def _warn_of_made_up_names(graph: Graph, kept: Sequence[str]) -> None:
    unnamed = {node.name for node in graph.nodes if not getattr(node.source, "named", True)}
    if count := len(unnamed.intersection(kept)):
        console.show_warning(
            f"{count} kept nodes have no name in the file, so ATC cannot find them: name them with "
            "`mspy simplify`, and check its output"
        )
