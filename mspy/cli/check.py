"""`mspy check`."""

import dataclasses
from pathlib import Path

import click

from mspy.cann.command import PATH_RULE, atc_command, refused_files, require_accepted_output
from mspy.cann.options import AtcOptions
from mspy.checking.report import Fix, Report, write_keep_dtype
from mspy.checking.reports import node_data
from mspy.cli import console, options, verdict
from mspy.cli.atc import atc_options
from mspy.cli.outputs import require_safe_outputs
from mspy.cli.referral import prepare_command, prepare_may_help
from mspy.cli.sampling import Sampling, model_and_samples, text_options
from mspy.formats.loading import load
from mspy.porting.check import Begun, begun
from mspy.porting.concluding import Concluded
from mspy.porting.decoders.texts import TextOptions
from mspy.support.memory import collector_paused, pace_collector
from mspy.support.text import counted

FAILED = 1
NOT_FOR_PREPARE = "output", "fix", "html", "junit", "node_folder", "as_json"
_OWN_PROFILES = "cache_length", "input_shape", "dynamic_dims", "input_format"


@click.command("check")
@model_and_samples
@text_options
@atc_options
@click.option("--output", metavar="NAME", help="What the printed `atc` command calls its model.")
@click.option(
    "--fix", type=options.PATH, metavar="KEEP.cfg", help="Search for nodes to keep in float32."
)
@click.option("--html", type=options.PATH, metavar="FILE", help="Write the report as a web page.")
@click.option("--junit", type=options.PATH, metavar="FILE", help="Write it as JUnit XML.")
@click.option(
    "--node_data",
    "node_folder",
    type=options.PATH,
    metavar="FOLDER",
    help="Write each node's figures for Model Explorer.",
)
@options.as_json
@click.pass_context
def command(
    context: click.Context,
    model: Path,
    sampling: Sampling,
    cache_length: int | None,
    text: tuple[Path, ...],
    tokenizer: Path | None,
    atc: AtcOptions,
    output: str | None,
    fix: Path | None,
    html: Path | None,
    junit: Path | None,
    node_folder: Path | None,
    as_json: bool,
) -> int:
    """Emulate a model on the chip, compare it with an exact run, and say where float16 breaks it.

    Exits with 1 unless the model as given passes, even when --fix finds a fix.
    """
    require_accepted_output(output or "")
    with collector_paused():
        graph = load(model)
        pace_collector(len(graph), sum(x.tensor.nbytes for x in graph.constants))
    wishes, costed = TextOptions(cache_length, text, tokenizer), bool(as_json or html or fix)
    check = begun(graph, atc, wishes, **sampling.keywords(graph, atc), costed=costed)
    read = [*(path for sample in check.samples for path in sample.paths), *sampling.named_files]
    present = node_folder is not None and node_folder.is_dir()
    context.params["node_folder"] = [Path(node_folder or "", n) for n in node_data.FILES if present]
    require_safe_outputs("fix", "html", "junit", "node_folder", reads=read)
    report, atc = _searched(check, fix) if fix else check.conclude()
    warn_of_seeded_inputs(report)
    if fix and report.passed_with_fix and not (report.needs_no_fix and fix.exists()):
        report.save_fix(fix)
        atc = atc.with_files(keep_dtype=fix if report.keep_dtype else None)
    # ATC does not read MindIR, so an ONNX export stands for that.
    onnx = model.with_suffix(".onnx") if model.suffix.lower() == ".mindir" else model
    line = None if report.refused else atc_command(atc, onnx, output)
    if line and (refused := refused_files(atc, onnx)):
        paths = " and ".join(f"`{path.resolve()}`" for path in refused.values())
        console.show_warning(f"{PATH_RULE}, so the command starts by copying {paths}")
    report = dataclasses.replace(report, atc=line)
    if prepare_may_help(report):
        slots = getattr(report, "cache_length", None)
        left_out = (*NOT_FOR_PREPARE, *(_OWN_PROFILES if slots else ()))
        referral = prepare_command(model, sampling.inputs, left_out)
        referral += f" --cache_length {slots}" if slots else ""
        report = dataclasses.replace(report, prepare_command=referral)
    if html:
        report.save_html(html, model.name)
    if junit:
        report.save_junit(junit, model.name)
    if node_folder:
        report.save_node_data(node_folder)
    if as_json:
        console.say_json(report.to_json())
    else:
        verdict.show(report, model.name, fix)
        if graph.opset is None:
            console.say("\nATC reads ONNX, not MindIR: `mspy prepare` writes the file judged here.")
        if line:
            console.say("\nor, to compile it unchanged:" if report.prepare_command else "")
            console.say(line)
    return 0 if report.passed else FAILED


def warn_of_seeded_inputs(report: Report) -> None:
    if report.seeded and getattr(report, "cache_length", None):
        console.show_warning(
            "checking on seeded tokens. A real text is better, since overflows depend on the "
            "data: give one with --text and --tokenizer"
        )
    elif report.seeded and report.input_shape:
        console.show_warning(
            f'checking on seeded inputs of the shapes "{report.input_shape}". Real inputs are '
            "better, since overflows depend on the data: give them with --inputs"
        )


def _searched(check: Begun, path: Path) -> Concluded:
    proven: list[Fix] = []
    try:
        return check.conclude(True, proven.append)
    except (KeyboardInterrupt, SystemExit):
        if proven:
            write_keep_dtype(path, proven[-1].keep_dtype)
            kept = counted(len(proven[-1].keep_dtype), "node")
            console.note(f"{path} has the best fix so far, of {kept}: {proven[-1].basis}")
        raise
