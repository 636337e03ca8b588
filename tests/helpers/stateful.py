"""Random programs that read and write parameters, as traced graphs and in plain NumPy."""

import random

import numpy as np

import mspy
from mspy import ops

SHAPE, PARAMETERS = (2, 3), 3
WRITES = {"assign": lambda old, new: new, "assign_add": np.add, "assign_sub": np.subtract}
# Several are what a rewrite would take away, so that a read comes to feed a write directly.
FORMULAS = [
    lambda a, b: a + b,
    lambda a, b: a * 0.5 - b,
    lambda a, b: np.tanh(a),
    lambda a, b: a * 1.0,
    lambda a, b: a.T.T,
    lambda a, b: np.maximum(a, b),
    lambda a, b: np.ones(SHAPE, np.float32),
]


def random_block(rng, depth=0):
    """Statements often repeat, since equal nodes are what a pass would merge."""
    block, kinds = [], ["read"] * 3 + ["compute"] * 2 + ["write"] * 3 + ["if", "loop"] * (depth < 2)
    for _ in range(rng.randint(2, 5) if depth else rng.randint(8, 14)):
        kind, picks = rng.choice(kinds), [rng.randrange(1, 4) for _ in range(2)]
        if block and rng.random() < 0.25:
            block.append(rng.choice(block))
        elif kind == "if":
            test = rng.choice(["data", "data", "true", "false"])
            block.append((kind, test, picks[0], *(random_block(rng, depth + 1) for _ in "ab")))
        elif kind == "loop":
            block.append((kind, rng.randrange(3), random_block(rng, depth + 1)))
        else:
            how = rng.choice(FORMULAS if kind == "compute" else list(WRITES))
            block.append((kind, rng.randrange(PARAMETERS), how, *picks))
    return block


class InNumPy:
    def __init__(self, starts):
        self.state = list(starts)

    def read(self, place):
        return self.state[place]

    def write(self, place, how, value):
        self.state[place] = WRITES[how](self.state[place], value)

    def branch(self, condition, first, second):
        return first() if condition else second()

    def repeat(self, count, body, value):
        for _ in range(count):
            value = body(value)
        return value


class InGraph:
    def __init__(self, starts):
        self.state = [mspy.Parameter(x, f"p{i}") for i, x in enumerate(starts)]

    def read(self, place):
        return self.state[place] + 0.0

    def write(self, place, how, value):
        getattr(ops, how)(self.state[place], value)

    def branch(self, condition, first, second):
        return ops.cond(condition, first, second)

    def repeat(self, count, body, value):
        return ops.fori_loop(0, count, lambda _, x: body(x), value)


def execute(block, machine, values):
    """The values, with those that the block computes appended."""
    values = list(values)

    def last_of(inner, *more):
        return execute(inner, machine, [*values, *more])[-1]

    for statement in block:
        match statement:
            case "read", place, *_:
                values.append(machine.read(place))
            case "compute", _, formula, a, b:
                values.append(formula(values[-a], values[-b]))
            case "write", place, how, a, _:
                machine.write(place, how, values[-a])
            case "if", test, a, first, second:
                # A test that only folding decides leaves the branch for a pass to inline.
                decided = np.zeros_like(values[0]).sum() + (test == "true")
                condition = values[-a].sum() > 0.01 if test == "data" else decided > 0
                ways = (lambda b=b: last_of(b) for b in (first, second))
                values.append(machine.branch(condition, *ways))
            case "loop", count, body:
                values.append(machine.repeat(count, lambda x, b=body: last_of(b, x), values[-1]))
    return values


def random_case(seed, runs=2):
    """A graph, its input, and the outputs of some runs in a row, one after another."""
    block, rng = random_block(random.Random(seed)), np.random.default_rng(seed)
    x, *starts = rng.standard_normal((1 + PARAMETERS, *SHAPE), np.float32)

    def program(machine, x):
        # Only some values are returned, so the others' nodes are dead. The last reads are not.
        kept = execute(block, machine, [x, -x, x * 2])[3::2]
        return [*kept, *map(machine.read, range(PARAMETERS))]

    machine, traced = InNumPy(starts), InGraph(starts)
    expected = [np.asarray(y) for _ in range(runs) for y in program(machine, x)]
    return mspy.trace(lambda x: program(traced, x), x), [x], expected
