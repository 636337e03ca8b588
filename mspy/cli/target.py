"""The options that say what to compile for. They keep ATC's spelling and syntax."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mspy.ascend.target import DEFAULT_MODE, MODES, Target, read_keep_dtype, read_mixlist
from mspy.cli import options
from mspy.device import DEFAULT_SOC
from mspy.support.errors import UsageError

_OPTIONS = (
    click.option(
        "--soc_version", default=DEFAULT_SOC, show_default=True, metavar="CHIP", help="The chip."
    ),
    click.option(
        "--precision_mode",
        metavar="MODE",
        help=f"One of {', '.join(MODES)}.  [default: {DEFAULT_MODE}]",
    ),
    click.option(
        "--precision_mode_v2",
        metavar="MODE",
        help="The same by ATC's newer names: fp16, origin, cube_fp16in_fp32out, mixed_float16, "
        "mixed_bfloat16.",
    ),
    click.option(
        "--keep_dtype",
        type=options.PATH,
        metavar="FILE",
        help="Nodes that keep the model's dtype: one name, or OpType::Type, a line.",
    ),
    click.option(
        "--modify_mixlist",
        type=options.PATH,
        metavar="FILE",
        help="JSON that edits the lists of the mixed precision modes.",
    ),
)


def target_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to a command, which receives them as one argument, `target`."""

    @functools.wraps(command)
    def with_target(
        soc_version: str,
        precision_mode: str | None,
        precision_mode_v2: str | None,
        keep_dtype: Path | None,
        modify_mixlist: Path | None,
        **others: Any,
    ) -> Any:
        if precision_mode and precision_mode_v2:
            raise UsageError(
                "--precision_mode and --precision_mode_v2 exclude each other", hint="give only one"
            )
        target = Target.of(
            soc_version,
            precision_mode or precision_mode_v2 or DEFAULT_MODE,
            read_keep_dtype(keep_dtype) if keep_dtype else None,
            read_mixlist(modify_mixlist) if modify_mixlist else None,
        )
        return command(target=target, **others)

    for option in reversed(_OPTIONS):
        option(with_target)
    return with_target
