"""Programs written against a release keep working: public_interface.txt only ever gains lines.

What is public is in a module's `__all__`, or is a member of such a class that the manual names.
Run this file to add the lines of a new function, argument or option.
"""

import importlib
import inspect
import re
from pathlib import Path

import click

import mspy.ops
from mspy.cli import COMMANDS

PINNED = Path(__file__).with_name("public_interface.txt")
MODULES = [
    "",
    ".ascend",
    ".emulator",
    ".onnx_backend",
    ".ops",
    ".parallel",
    ".parallel.facts",
    ".tbe",
]


def arguments(function):
    """Each argument as callers may pass it: by position, by name, or not at all."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return
    for position, each in enumerate(p for p in parameters if p.name != "self"):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield "*" if each.kind == each.VAR_POSITIONAL else "**"
        else:
            place = "" if each.kind == each.KEYWORD_ONLY else f"{position}:"
            plain = each.default is None or type(each.default) in (bool, int, float, str)
            default = (
                "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
            )
            yield f"{place}{each.name}{default}"


def described(name, thing, members):
    yield name
    if inspect.isclass(thing):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("mspy")]
        for base in ours:
            for member in {*vars(base), *inspect.get_annotations(base)}:
                if not member.startswith("_") and (members is None or member in members):
                    found = getattr(thing, member, None)
                    yield from described(
                        f"{name}.{member}", inspect.isroutine(found) and found, members
                    )
    elif inspect.isroutine(thing):
        yield from (f"{name}({argument})" for argument in arguments(thing))


def named_in_the_manual():
    text = "".join(page.read_text() for page in PINNED.parent.glob("../docs/*.md"))
    examples = "".join(re.findall(r"```python.*?```", text, re.DOTALL))
    return {*re.findall(r"\.(\w+)", examples), *re.findall(r"`(?:[\w.]*\.)?(\w+)[`(]", text)}


def interface(members=None):
    lines = {f"mspy.ops.{name}" for name in dir(mspy.ops)}
    for module in (importlib.import_module(f"mspy{suffix}") for suffix in MODULES):
        for name in module.__all__:
            lines.update(described(f"{module.__name__}.{name}", getattr(module, name), members))
    for name in COMMANDS:
        parameters = importlib.import_module(f"mspy.cli.{name}").command.params
        options = [p for p in parameters if isinstance(p, click.Option)]
        lines.update(f"$ mspy {name} {flag}" for p in options for flag in p.opts + p.secondary_opts)
        lines.add(
            f"$ mspy {name}" + " ARGUMENT" * sum(p.required for p in parameters if p not in options)
        )
    return lines


def pinned():
    return set(PINNED.read_text().splitlines())


def test_nothing_public_is_gone_or_changed():
    assert pinned() - interface() == set()


def test_all_that_is_public_is_so_on_purpose():
    assert interface(named_in_the_manual()) - pinned() == set(), (
        "run tests/test_public_interface.py to pin these"
    )


if __name__ == "__main__":
    lines = pinned() | interface(named_in_the_manual())
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
