"""`mspy generate`."""

from pathlib import Path

import click

from mspy.cli import console, options
from mspy.porting.decoders.generate import NEW_TOKENS, generate
from mspy.porting.decoders.texts import LONGER
from mspy.support.text import counted


@click.command("generate")
@click.argument("folder", type=options.PATH, metavar="DIR")
@click.option(
    "--tokenizer", type=options.PATH, required=True, metavar="FILE", help="Its tokenizer.json."
)
@click.option("--prompt", required=True, metavar="TEXT", help="The text to continue.")
@click.option(
    "--max_new_tokens", default=NEW_TOKENS, show_default=True, help="Where to stop at the latest."
)
@click.option(
    "--inputs", type=options.PATH, metavar="FILE", help="For Whisper or T5: the encoder's output."
)
@click.option("--exact", is_flag=True, help="Run in float32, and not on the emulator.")
@click.option("--compare", is_flag=True, help="Also show where the exact run writes otherwise.")
def command(
    folder: Path,
    tokenizer: Path,
    prompt: str,
    max_new_tokens: int,
    inputs: Path | None,
    exact: bool,
    compare: bool,
) -> None:
    """Continue a prompt with a decoder that `mspy prepare --cache_length` wrote.

    Each token is the likeliest one. It stops at a special token, such as the end of a text.
    """
    made = generate(
        folder,
        tokenizer,
        prompt,
        max_new_tokens,
        inputs=inputs,
        exact=exact,
        compare=compare,
        on_text=console.stream,
    )
    console.say()
    count = counted(len(made.tokens), "token")
    if made.stop == "cache_full":
        console.show_warning(f"the cache is full after {count}: {LONGER}")
    if made.parts_at is not None:
        console.note(f"the exact run parts from it at token {made.parts_at + 1}, and writes:")
        console.note(made.exact_text or "")
    elif compare:
        console.note(f"the exact run writes the same {count}")
