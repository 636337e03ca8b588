"""The command line. Each command is a module, imported only when it is asked for."""

import gc
import importlib
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from mspy import __version__
from mspy.cli import console
from mspy.support import progress
from mspy.support.errors import Error, FileError, LimitError, UsageError, did_you_mean
from mspy.support.files import discard_unfinished
from mspy.support.memory import collector_paused

COMMANDS = {
    "demo": "Find and fix a float16 overflow in a built-in model.",
    "prepare": "Turn an export into a model that ATC takes, repaired and checked.",
    "generate": "Continue a prompt with a prepared language model, on the emulator.",
    "inspect": "Show a model's inputs, outputs, operators and types.",
    "simplify": "Fold, merge and rewrite a model into a smaller graph.",
    "batch": "Turn a model that is fixed at batch 1 into one of any batch.",
    "compile": "Compile a model to TBE kernels for an Ascend chip.",
    "run": "Run a model exactly, or a compiled or sharded folder.",
    "check": "Find where float16 breaks a model, and write the smallest fix.",
    "shard": "Plan how to split a model over several devices.",
}
BAD_INPUT = 2
INTERNAL_ERROR = 70  # EX_SOFTWARE.
_STOPPING = signal.SIGHUP, signal.SIGINT, signal.SIGTERM


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            hint = f"{did_you_mean(cmd_name, COMMANDS)}`mspy --help` lists the commands"
            raise UsageError(f"there is no command `{cmd_name}`", hint=hint)
        if (name := f"mspy.cli.{cmd_name}") not in sys.modules:
            with collector_paused(for_good=True):
                importlib.import_module(name)
        command: click.Command = sys.modules[name].command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "token_normalize_func": lambda token: token.replace("-", "_"),  # ATC's spelling, or ours.
    },
)
@click.version_option(__version__, prog_name="mspy")
def cli() -> None:
    """Compile, check and run neural networks for Ascend NPUs, with no NPU.

    Exit status: 0 done, 1 the model fails the check, 2 bad input or usage, 70 a bug in mspy.
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # As `nohup` leaves SIGHUP.
            signal.signal(number, _stop)
    try:
        status = execute(arguments)
    except Exception as error:  # Python would exit with 1, which says that the model failed.
        console.show_bug(error, as_json="--json" in arguments)
        status = INTERNAL_ERROR
    finally:
        console.drop_unwritable_output()
    gc.freeze()  # Python would otherwise take a large graph apart on its way out.
    sys.exit(status)


def _stop(number: int, _: object) -> NoReturn:
    """Remove what is half written, then unwind. A second signal ends the process at once."""
    handled = [each for each in _STOPPING if signal.getsignal(each) is _stop]
    for each in handled:
        signal.signal(each, signal.SIG_IGN)
    discard_unfinished()
    for each in handled:
        signal.signal(each, signal.SIG_DFL)
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def dispatch(arguments: Sequence[str]) -> int:
    """Run a command line, and let its errors through. Click's `main` would turn some into 1."""
    try:
        with cli.make_context("mspy", list(arguments)) as context:
            return cli.invoke(context) or 0
    except click.exceptions.Exit as ending:
        return ending.exit_code


def execute(arguments: Sequence[str]) -> int:
    """Run a command line, and give its exit status. A bug of mspy's own is raised."""
    try:
        with warnings.catch_warnings(), progress.shown_by(console.progress_bar):
            warnings.showwarning = console.show_warning
            return dispatch(arguments)
    except KeyboardInterrupt:
        console.note("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        return 128 + signal.SIGPIPE
    except click.exceptions.NoArgsIsHelpError as error:
        console.note(error.format_message())
        return BAD_INPUT
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f"see `{context.command_path if context else 'mspy'} --help`"
        failure: Error = UsageError(error.format_message(), hint=hint)
    except MemoryError:
        failure = LimitError("there is not enough memory", hint="use smaller input shapes")
    except OSError as error:
        place = f"`{error.filename}`" if error.filename else "standard output or another open file"
        failure = FileError(
            f"cannot use {place}: {error.strerror or error}",
            hint="check the path, its permissions and the free space",
        )
    except Error as error:
        failure = error
    console.show_error(failure, as_json="--json" in arguments)
    return BAD_INPUT
