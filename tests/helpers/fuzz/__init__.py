"""Fuzz targets, one module for each parser.

A module has `seeds()`, a list of valid inputs as bytes, and `consume(data)`, which may raise
`mspy.Error` and nothing else. It may also have `mutate(data, rng)`, to keep an input's outer syntax
whole so that what lies behind it is reached.
"""

import contextlib
import importlib
import pkgutil
import warnings

import mspy

TARGETS = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]
EDGES = [0, 1, 2, 0x7F, 0x80, 0xFF]


def target(name):
    return importlib.import_module(f"{__name__}.{name}")


def survive(module, data):
    with warnings.catch_warnings(), contextlib.suppress(mspy.Error):
        warnings.simplefilter("ignore")
        module.consume(data)


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, span = rng.randrange(len(data) + 1), rng.randint(1, 8)
        choice = rng.random()
        if choice < 0.8:
            data[at : at + 1] = [rng.choice([*EDGES, rng.randrange(16), rng.randrange(256)])]
        elif choice < 0.9:
            del data[at : at + span]
        else:
            data[at:at] = data[max(at - span, 0) : at]
    return bytes(data)
