"""`mspy compile`."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Final

import click

from mspy.ascend import Compiler, Program, Summary, folder
from mspy.ascend.layout import LAYOUTS
from mspy.ascend.program import shapes_text
from mspy.ascend.summary import KernelCost
from mspy.cann.options import AtcOptions
from mspy.cli import console, options
from mspy.cli.atc import compile_options
from mspy.cli.outputs import require_safe_outputs
from mspy.device.forecast import FITTED_FAMILY
from mspy.formats.loading import load
from mspy.porting.atc import target_of
from mspy.support.files import replace_file
from mspy.support.memory import collector_paused
from mspy.support.records import to_data
from mspy.support.text import byte_size, counted, duration

_SHOWN: Final = 8
_MEMBERS: Final = 4


@click.command("compile")
@options.model
@click.option(
    "-o", "--output", type=options.PATH, required=True, metavar="DIR", help="The folder to write."
)
@compile_options
@click.option(
    "--layout",
    type=click.Choice(LAYOUTS),
    default=LAYOUTS[0],
    show_default=True,
    help="Choose formats over the whole graph, or node by node as MindSpore 1.x does.",
)
@click.option("--no_fusion", is_flag=True, help="Launch every operator by itself.")
@click.option(
    "--singleop",
    type=options.PATH,
    metavar="FILE",
    help="Also describe the operators in the JSON that ATC's --singleop reads.",
)
@options.as_json
def command(
    model: Path,
    output: Path,
    atc: AtcOptions,
    layout: str,
    no_fusion: bool,
    singleop: Path | None,
    as_json: bool,
) -> None:
    """Compile an ONNX or MindIR model to a folder of TBE kernels, which `mspy run` emulates."""
    folder.COMPILED.require_writable(output)
    require_safe_outputs("singleop", folder="output")
    with collector_paused(for_good=True):
        target, graph = target_of(atc), load(model)
        shapes = atc.shapes.for_model(graph)
        compiler = Compiler(graph, shapes.fixed, None, shapes.as_dynamic_dims)
        program = compiler.compile(target, layout, fuse=not no_fusion)
        program.save(output)
    if singleop:
        with replace_file(singleop) as file:
            file.write(json.dumps(program.singleop(), indent=2).encode() + b"\n")
    if as_json:
        console.say_json(_program_json(program, layout))
    else:
        _show_program(program, f"{model.name} -> {output}")


def _program_json(program: Program, layout: str) -> dict[str, Any]:
    profiles = [
        {"input_shape": {port.name: port.shape for port in variant.manifest.inputs}}
        | _totals(variant.summary)
        for variant in program.variants
    ]
    summary = program.summary
    return {
        "soc_version": program.soc_version,
        "precision_mode": program.contents.precision_mode,
        "layout": layout,
        **_totals(summary),
        "distinct_kernels": len(program.contents.documents),
        "profiles": profiles,
        "aicpu_reasons": [fallback._asdict() for fallback in summary.fallbacks],
        "refusals": [to_data(refusal) for refusal in summary.refusals],
        "transdata": [conversion._asdict() for conversion in summary.conversions],
        "launches": [cost._asdict() for cost in summary.costs],
    }


def _totals(summary: Summary) -> dict[str, Any]:
    names = "kernels transdata_bytes aicpu peak_memory_bytes weight_bytes estimated_us"
    totals = {name: getattr(summary, name) for name in names.split()}
    if forecast := summary.forecast:
        totals["forecast_us"] = forecast.microseconds
        totals["forecast_interval_us"] = [forecast.low_us, forecast.high_us]
        totals["forecast_extrapolated"] = forecast.extrapolated
    return totals


def _show_program(program: Program, title: str) -> None:
    summary, contents = program.summary, program.contents
    console.say(f"{title} ({program.soc_version}, {contents.precision_mode})", bold=True)
    weights = f"{byte_size(summary.weight_bytes)} of it weights"
    moved = f"{len(summary.conversions):,}, moving {byte_size(summary.transdata_bytes)}"
    console.table(
        [
            ("launches", f"{summary.kernels:,}, of {counted(len(contents.documents), 'kernel')}"),
            ("TransData", moved),
            ("AI CPU", counted(len(summary.fallbacks), "node")),
            ("device memory", f"{byte_size(summary.peak_memory_bytes)}, {weights}"),
            ("time", f"at least {duration(summary.estimated_us)} (a lower bound, at peak rates)"),
            *_forecast_rows(summary),
        ]
    )
    if len(program.variants) > 1:
        console.say("\nprofiles (the other figures are the largest's)")
        console.table(
            (
                (
                    shapes_text(manifest.inputs),
                    f"at least {duration(each.estimated_us)}",
                    f"forecast {duration(each.forecast_us)}" if each.forecast_us else "",
                )
                for manifest, each in ((v.manifest, v.summary) for v in program.variants)
            ),
        )
    _section("costliest kernels", _costliest(summary))
    largest = sorted(summary.conversions, key=lambda conversion: -conversion.nbytes)
    _section(
        "TransData",
        ((byte_size(c.nbytes), f"{c.source} -> {c.target}", c.cause) for c in largest),
    )
    _section(
        "on the AI CPU", ((f.operator, f.node, f.reason) for f in summary.fallbacks), numbers=False
    )
    refused = ((f.operator, f.node, f.reason) for f in summary.kernelless)
    _section("with no kernel, so that ATC would refuse the model", refused, numbers=False)


def _forecast_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    if forecast := summary.forecast:
        interval = f"likely {duration(forecast.low_us)} to {duration(forecast.high_us)}"
        notes = [interval]
        if forecast.extrapolated:
            notes.append(f"extrapolated from the {FITTED_FAMILY}")
        if summary.fallbacks:
            notes.append("the AI CPU's speed is assumed")
        yield "forecast", f"{duration(forecast.microseconds)} ({'; '.join(notes)})"


def _costliest(summary: Summary) -> list[tuple[str, ...]]:
    """Launches that do the same work count together, under the name of the first."""
    alike: dict[KernelCost, list[str]] = {}
    for cost in summary.costs:
        alike.setdefault(cost._replace(name=""), []).append(cost.name)
    counts = {cost: max(cost.runs, 1) * len(names) for cost, names in alike.items()}
    totals = {cost: cost.estimated_us * count for cost, count in counts.items()}
    return [
        (
            duration(totals[cost]),
            f"{cost.bound}-bound",
            f"{counts[cost]} x {_abridged(cost.operators)}",
            alike[cost][0],
        )
        for cost in sorted(totals, key=totals.__getitem__, reverse=True)[:_SHOWN]
    ]


def _section(title: str, rows: Iterable[tuple[str, ...]], numbers: bool = True) -> None:
    if listed := list(rows):
        console.say(f"\n{title}")
        console.table(listed, right=[0] if numbers else [])


def _abridged(operators: str) -> str:
    members = operators.split("+")
    more = len(members) - _MEMBERS
    return "+".join([*members[:_MEMBERS], f"{more} more"]) if more > 1 else operators
