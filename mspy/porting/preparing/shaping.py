"""The shapes that a model is prepared for, and its samples brought to them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mspy.cann.aipp import NV12
from mspy.cann.changes import Change
from mspy.cann.options import AtcOptions
from mspy.cann.shapes import DIMS, OPEN, Shapes
from mspy.checking.samples import Feeder, Named, Sample
from mspy.ir import Graph, Value, infer_graph
from mspy.porting.preparing.profiles import Case, choose_profiles, padded
from mspy.primitives.builder import Builder
from mspy.primitives.tensor.shape import BroadcastTo
from mspy.support.errors import InputError, UnsupportedError
from mspy.support.text import counted


class Shaped(NamedTuple):
    shapes: Shapes
    plain: list[Sample]  # Complete, and without the bound inputs.
    samples: list[Sample]  # The same, padded.
    changes: list[Change]


def with_bound_inputs(feeder: Feeder, first: Sample) -> tuple[Graph, list[Change]]:
    """The model, with a constant for each bound input. One number fills whatever shape it has."""
    if not feeder.bound:
        return feeder.graph, []
    arrays = dict(zip(feeder.types, feeder.feed(first, {}, {}).inputs, strict=True))
    graph = feeder.graph.copy()
    bound = [x for x in graph.inputs if x.name in feeder.bound]
    graph.inputs = [x for x in graph.inputs if x not in bound]
    for x in bound:
        value = Value.of(arrays[x.name], x.name)
        if np.size(number := feeder.bound[x.name]) == 1 and x.tensor.ranked:
            try:
                with Builder(graph, next(iter(graph.nodes), None), f"{x.name}/bind"):
                    value = BroadcastTo()(np.reshape(number, ()), x.shape)
            except UnsupportedError:
                pass  # No other input has its open dims, so they stay as in the samples.
        x.replace_uses(value)
    infer_graph(graph)
    names = ", ".join(f"`{x.name}`" for x in bound)
    return graph, [Change("bind", (), f"--bind: made {names} constant")]


def completed(feeder: Feeder, samples: Sequence[Sample]) -> list[Sample]:
    def load(sample: Sample) -> Named:
        given = feeder.completed(sample.load())
        return {name: x for name, x in given.items() if name not in feeder.bound}

    return [sample._replace(load=functools.partial(load, sample)) for sample in samples]


def shaped(
    graph: Graph, plain: list[Sample], options: AtcOptions, most: int, takes_profiles: bool
) -> Shaped:
    """The user's profiles or ranges, or else those that suit the samples."""
    asked = options.shapes.for_model(graph)
    if asked.has_ranges or (asked.profiles and options.aipp):
        return Shaped(asked, plain, plain, [])
    feeder = Feeder(graph, options._replace(shapes=Shapes()))
    seen, fed = dict[Any, Case](), []  # AIPP's pictures have other shapes than the model's inputs.
    for sample in plain:
        given = sample.load()
        fed.append({name: np.shape(given[name]) for name in feeder.types if name in given})
        if (key := tuple(fed[-1].values())) not in seen:
            seen[key] = _case(feeder, sample.name, given)
    if asked.profiles:
        cases: Sequence[Case] = [_filled(case, next(iter(seen.values()))) for case in asked.cases]
        return Shaped(asked, plain, _padded(plain, cases, feeder), [])
    if len(seen) > 1 and not takes_profiles:
        message = "its shapes depend on its data, which rules out profiles: compiled for ranges"
        return Shaped(Shapes.spanning(seen.values()), plain, plain, [Change("ranges", (), message)])
    profiles = choose_profiles(fed, most)
    if len(profiles) < len(seen) and any(each.input_format == NV12 for each in options.aipp):
        raise InputError(
            f"the samples have {len(seen)} sizes, and NV12 pictures cannot be padded with zeros",
            hint=f"give samples of at most {most} sizes, or raise --max_profiles",
        )
    first = plain[0].load()
    blanks = ({x: np.zeros(s, np.asarray(first[x]).dtype) for x, s in p.items()} for p in profiles)
    shapes = Shapes.covering(_case(feeder, "a profile", blank) for blank in blanks)
    if shapes.option == DIMS and options.input_format != "ND":
        shapes = ((options.aipp or options.input_format) and shapes.as_image_sizes()) or shapes
    changes = []
    if len(seen) > 1:
        message = f"{counted(len(profiles), 'profile')} for the samples' {len(seen)} shapes"
        changes.append(Change("profiles", (), f"ATC compiles fixed shapes: {message}"))
    return Shaped(shapes, plain, _padded(plain, profiles, feeder), changes)


def _case(feeder: Feeder, name: str, given: Named) -> Case:
    arrays = feeder.arrays(name, given)
    return {x: array.shape for x, array in zip(feeder.types, arrays, strict=True)}


def _filled(case: Case, sample: Case) -> Case:
    return sample | {x: s for x, s in case.items() if x in sample and OPEN not in s}


def _padded(samples: Sequence[Sample], profiles: Sequence[Case], feeder: Feeder) -> list[Sample]:
    def load(sample: Sample) -> Named:
        try:
            return padded(sample.load(), profiles, feeder.entrance.greys)
        except InputError as error:
            raise InputError(f"`{sample.name}`: {error.message}", hint=error.hint) from None

    return [sample._replace(load=functools.partial(load, sample)) for sample in samples]
