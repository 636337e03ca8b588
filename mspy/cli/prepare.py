"""`mspy prepare`."""

import shlex
from pathlib import Path

import click

from mspy.cann.aipp import PIXEL_FORMATS
from mspy.cann.options import AtcOptions
from mspy.cli import console, options, verdict
from mspy.cli.atc import atc_options
from mspy.cli.check import FAILED, warn_of_seeded_inputs
from mspy.cli.outputs import require_safe_outputs
from mspy.cli.sampling import Sampling, model_and_samples, text_options
from mspy.formats.loading import load
from mspy.porting.decoders.texts import TextOptions
from mspy.porting.prepare import PROFILES, job_for, with_aipp
from mspy.porting.preparing import folder
from mspy.porting.quantising.job import MODES
from mspy.support.errors import UsageError


@click.command("prepare")
@model_and_samples
@click.option(
    "-o", "--output", type=options.PATH, required=True, metavar="DIR", help="The folder to write."
)
@click.option(
    "--max_profiles",
    default=PROFILES,
    show_default=True,
    help="The most input shapes to compile for. Other sizes are padded.",
)
@click.option(
    "--int8",
    type=click.Choice(MODES),
    help="Quantise all products by weights, or those that pay and leave the model accurate.",
)
@text_options
@click.option(
    "--mean", metavar="R,G,B", help="Have the chip subtract this from pixels of 0 to 255."
)
@click.option("--std", metavar="R,G,B", help="Have it then divide by this.")
@click.option(
    "--pixel_format",
    metavar="FORMAT",
    help=f"What the chip is given: {', '.join(PIXEL_FORMATS)}.  [default: rgb]",
)
@click.option(
    "--input_range", metavar="RANGES", help='What inputs can hold, as in "image:0~255;audio:-1~1".'
)
@atc_options
@options.as_json
def command(
    model: Path,
    sampling: Sampling,
    output: Path,
    max_profiles: int,
    int8: str | None,
    cache_length: int | None,
    text: tuple[Path, ...],
    tokenizer: Path | None,
    mean: str | None,
    std: str | None,
    pixel_format: str | None,
    input_range: str | None,
    atc: AtcOptions,
    as_json: bool,
) -> int:
    """Turn an export into a model that ATC takes, repair it for float16, and check the result.

    Writes DIR/model.onnx, atc.sh and a report. Exits with 1 if the written model does not pass.
    """
    graph = load(model)
    atc = with_aipp(atc, _numbers("--mean", mean), _numbers("--std", std), pixel_format)
    job = job_for(
        graph,
        atc,
        texts=TextOptions(cache_length, text, tokenizer),
        max_profiles=max_profiles,
        int8=int8,
        input_range=input_range,
        **sampling.keywords(graph, atc),
    )
    read = [*(path for sample in job.samples for path in sample.paths), *sampling.named_files]
    require_safe_outputs(folder="output", reads=read)
    report = job.run(output)
    warn_of_seeded_inputs(report)
    if as_json:
        console.say_json(report.to_json())
    else:
        verdict.show(report, str(output / folder.MODEL), None)
        script = shlex.quote(str(output / folder.SCRIPT))
        console.say(
            f"\nsh {script}" if report.atc else f"\nno {folder.SCRIPT}: ATC would refuse it"
        )
    return 0 if report.passed else FAILED


def _numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(x) for x in text.strip("[]() ").split(",")]
    except ValueError:
        hint = f"give one number, or one for each channel, as in {option} 123.675,116.28,103.53"
        raise UsageError(
            f"{option} is `{text}`, which is not a list of numbers", hint=hint
        ) from None
