"""The options that name the model, its samples, and how its outputs are judged."""

import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from mspy.cann.names import named_as_atc
from mspy.cann.options import AtcOptions
from mspy.cann.outputs import with_out_nodes
from mspy.checking.metrics import Marks
from mspy.cli import options
from mspy.ir import Graph
from mspy.support.errors import UsageError

_OPTIONS = (
    click.argument("paths", nargs=-1, type=options.PATH, metavar="MODEL"),
    click.option("--model", type=options.PATH, metavar="FILE", help="The model, as ATC takes it."),
    click.option(
        "--inputs",
        type=options.PATH,
        multiple=True,
        metavar="FILE_OR_FOLDER...",
        help="Real inputs: .npz, .npy or raw .bin files, or pictures.  [default: seeded inputs]",
    ),
    click.option(
        "--bind",
        multiple=True,
        metavar="INPUT=VALUE",
        help="Give an input one value in all samples: a number, a list or a file.",
    ),
    click.option(
        "--feedback",
        multiple=True,
        metavar="OUTPUT=INPUT",
        help="Run the samples as one stream, in which this output is the next step's input.",
    ),
    click.option(
        "--metric",
        multiple=True,
        metavar="[OUTPUT=]KIND",
        help="Judge by distance, exact, top1, ctc, boxes, spectrum, ignore or file.py:function.  "
        "[default: chosen from the graph]",
    ),
    click.option(
        "--reference",
        type=options.PATH,
        metavar="MODEL",
        help="Compare with this model's exact run.  [default: the model's own]",
    ),
    click.option(
        "--min_cosine", default=Marks().min_cosine, show_default=True, help="An output's mark."
    ),
    click.option(
        "--max_distance", default=Marks().max_distance, show_default=True, help="Its other mark."
    ),
)
_TEXT_OPTIONS = (
    click.option(
        "--cache_length", type=int, metavar="N", help="Give a language model a cache of N tokens."
    ),
    click.option(
        "--text", type=options.PATH, multiple=True, metavar="FILE", help="Check it on this text."
    ),
    click.option(
        "--tokenizer", type=options.PATH, metavar="FILE", help="The text's tokenizer.json."
    ),
)


class Sampling(NamedTuple):
    inputs: tuple[Path, ...]
    bind: tuple[str, ...]
    feedback: tuple[str, ...]
    metric: tuple[str, ...]
    reference: Path | None
    min_cosine: float
    max_distance: float

    def keywords(self, graph: Graph, atc: AtcOptions) -> dict[str, Any]:
        """As `new_check` takes them. The model's names tell where an `=` parts an entry."""
        cut = with_out_nodes(named_as_atc(graph), atc.out_nodes) if atc.out_nodes else graph
        outputs = cut.output_names
        metrics = _assignments(self.metric, outputs, "--metric")
        return {
            "inputs": list(self.inputs) or None,
            "bind": _assignments(
                self.bind, [x.name for x in graph.inputs], "--bind", "INPUT=VALUE"
            ),
            "feedback": _assignments(self.feedback, outputs, "--feedback", "OUTPUT=INPUT"),
            "metric": {name or None: kind for name, kind in metrics.items()},
            "reference": self.reference,
            "marks": Marks(self.min_cosine, self.max_distance),
        }

    @property
    def named_files(self) -> list[Path]:
        """Those that `--bind` and `--metric` may read."""
        entries = (*self.bind, *(entry.rpartition(":")[0] for entry in self.metric))
        values = (x.split("=", k)[-1].strip() for x in entries for k in range(x.count("=") + 1))
        return [Path(value) for value in values if value.endswith((".py", ".npy", ".npz", ".bin"))]


def model_and_samples(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to a command, which receives them as `model` and `sampling`."""

    @functools.wraps(command)
    def with_sampling(paths: tuple[Path, ...], model: Path | None, **values: Any) -> Any:
        if model is None and not paths:
            raise click.UsageError("Missing argument 'MODEL'.")
        if model and paths and not values["inputs"]:
            raise UsageError(
                f"`{paths[0]}` is given beside --model",
                hint="give one model, put samples after --inputs, and quote values with spaces",
            )
        values["inputs"] += paths if model else paths[1:]
        sampling = Sampling(*map(values.pop, Sampling._fields))
        return command(model=model or paths[0], sampling=sampling, **values)

    options.add(with_sampling, _OPTIONS)
    return with_sampling


def text_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add those of a decoder with a cache."""
    options.add(command, _TEXT_OPTIONS)
    return command


def _assignments(
    given: Sequence[str], names: Collection[str], option: str, syntax: str = ""
) -> dict[str, str]:
    """Each `NAME=VALUE`, where a name may itself hold `=`. With no `syntax`, it is optional."""
    found: dict[str, str] = {}
    for entry in given:
        known = (name for name in names if entry.startswith(f"{name}="))
        name = max(known, key=len, default=entry.rpartition("=")[0].strip())
        value = entry[entry.index("=", len(name)) + 1 :].strip() if name else entry.strip()
        if not value or (syntax and not name):
            hint = f"write it as {option} {syntax or '[OUTPUT=]KIND'}"
            raise UsageError(f"`{entry}` in {option} lacks a name or a value", hint=hint)
        if found.setdefault(name, value) != value:
            raise UsageError(f"{option} is given twice for `{name or 'all'}`", hint="give it once")
    return found
