"""The inputs that a check runs on, and how a sample that gives only some of them is completed."""

import contextlib
import functools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

import numpy as np

from mspy.cann.options import AtcOptions
from mspy.cann.shapes import case_text
from mspy.checking.entrance import Entrance
from mspy.checking.exact import at_least
from mspy.formats.sample_files import find_samples
from mspy.ir import Array, Expr, Graph, TensorType, Type, dims
from mspy.ir.dtypes import FLOATS, INTEGERS
from mspy.passes.inference import infer
from mspy.passes.inputs import Inputs, bind_inputs, ordered_inputs
from mspy.support.errors import InputError, ModelError, ModelWarning, UsageError, did_you_mean
from mspy.support.files import StrPath

# One set of inputs, a list of sets that are each given by name, or files and folders.
Samples: TypeAlias = Inputs | Sequence[Mapping[str, Any]] | StrPath | Sequence[StrPath]
Named: TypeAlias = dict[str, Any]

PROMPT: Final = "input_ids"
_MOST_DOUBLINGS: Final = 16
_MASK, _POSITIONS, _BRANCH = "attention_mask", "position_ids", "use_cache_branch"
_Item = TypeVar("_Item")


class Sample(NamedTuple):
    name: str
    load: Callable[[], Named]  # Called for each run, so that only one sample is in memory.
    paths: tuple[Path, ...] = ()
    restarts: bool = False  # Whether a stream begins anew with it.


class Feed(NamedTuple):
    """A sample as the two sides take it. In a stream, each has its own state."""

    sample: Sample
    given: Named
    inputs: list[Array]
    on_device: list[Array]

    @property
    def is_alike(self) -> bool:
        """Whether one flat graph serves both. A state may have grown differently."""
        pairs = zip(self.inputs, self.on_device, strict=True)
        return all(x is y or x.shape == y.shape for x, y in pairs)


class Feeder:
    """Turns a sample into the model's inputs."""

    def __init__(
        self,
        graph: Graph,
        options: AtcOptions | None = None,
        bind: Mapping[str, Any] | None = None,
        feedback: Mapping[str, str] | None = None,
    ) -> None:
        options = options or AtcOptions()
        self.shapes = options.shapes.for_model(graph)
        self.graph = infer(graph, self.shapes.fixed) if self.shapes.inputs else graph
        self.entrance = Entrance(self.graph, options._replace(shapes=self.shapes))
        self.fed_shapes: dict[tuple[tuple[int, ...], ...], None] = {}  # In the inputs' order.
        self.types = {x.name: x.type for x in self.graph.inputs}
        self.feedback = dict(feedback or {})
        _require_among(bind or (), self.types, "bind", "input")
        _require_among(self.feedback, graph.output_names, "feedback", "output")
        _require_among(self.feedback.values(), self.types, "feedback", "input")
        fed = [*self.feedback.values(), *(bind or ())]
        if twice := next((name for name in fed if fed.count(name) > 1), None):
            raise UsageError(f"the input `{twice}` is fed or bound twice", hint="give it once")
        self.bound = {name: self._bound(name, value) for name, value in (bind or {}).items()}

    def samples(self, given: Samples) -> list[Sample]:
        listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        if listed and all(isinstance(each, Sample) for each in listed):
            return listed
        free = {name: kind for name, kind in self.types.items() if name not in self.bound}
        takes_text = any(getattr(kind, "dtype", None) == np.dtype(object) for kind in free.values())
        path = os.PathLike if takes_text else os.PathLike | str
        if listed and all(isinstance(each, path) for each in listed):
            optional = [*self.feedback.values(), *self.implied]
            types, readers = self.entrance.file_types(free), self.entrance.picture_readers
            files = find_samples(listed, types, optional, readers)
            return [Sample(file.name, file.load, file.paths) for file in files]
        if not listed or not all(isinstance(each, Mapping) for each in listed):
            names = list(self.types if len(listed) == len(self.types) else free)
            listed = [dict(zip(names, ordered_inputs(names, listed), strict=True))]
        return [Sample(f"sample {k}", dict(each).copy) for k, each in enumerate(listed)]

    @functools.cached_property
    def cases(self) -> list[dict[str, tuple[int, ...]]]:
        """The shapes to check. A range often starts at 1, below what the model can take."""
        if not self.shapes.has_ranges:
            return self.shapes.cases
        for least in (0, *(2**k for k in range(_MOST_DOUBLINGS))):
            with contextlib.suppress(ModelError):
                infer(self.graph, (cases := self.shapes.starting_at(least).cases)[0])
                if least:
                    start = case_text(cases[0])
                    message = f"the model cannot take the ranges' start, so {start} stands for it"
                    warnings.warn(message, ModelWarning, stacklevel=2)
                return cases
        return self.shapes.cases

    @property
    def caches(self) -> list[str]:
        """The inputs that hold a decoder's past, if the model is one."""
        found = [
            name
            for name, kind in self.types.items()
            if isinstance(kind, TensorType) and kind.ranked and kind.rank >= 3
            if kind.dtype in FLOATS and any(word in name.lower() for word in ("past", "cache"))
        ]
        return found if PROMPT in self.types else []

    @property
    def implied(self) -> list[str]:
        """The inputs that follow from a decoder's `input_ids`."""
        caches = self.caches
        return caches and [*caches, *(n for n in (_MASK, _POSITIONS, _BRANCH) if n in self.types)]

    def feed(self, sample: Sample, theirs: Named, ours: Named) -> Feed:
        """`theirs` and `ours` are the states that the reference and the device have reached."""
        theirs, ours = ({}, {}) if sample.restarts else (theirs, ours)
        loaded = sample.load()
        given, entered = self._entered(sample.name, loaded | theirs)
        inputs = self._bound_arrays(sample.name, given, wide=theirs)
        self.fed_shapes[tuple(x.shape for x in inputs)] = None
        if ours:
            entered = self._entered(sample.name, loaded | ours)[1]
        is_alike = entered is given
        on_device = inputs if is_alike else self._bound_arrays(sample.name, entered)
        return Feed(sample, given, inputs, on_device)

    def _entered(self, name: str, given: Named) -> tuple[Named, Named]:
        with _naming(name):
            return self.entrance.sides(self.completed(given))

    def state(self, outputs: Sequence[Array] | None) -> Named:
        """What these outputs feed back."""
        names = self.graph.output_names
        return {x: outputs[names.index(y)] for y, x in self.feedback.items()} if outputs else {}

    def completed(self, given: Named) -> Named:
        """With the bound inputs, a decoder's empty cache, and zeros for a stream's first state."""
        numbers = {name: np.reshape(x, ()) for name, x in self.bound.items() if np.size(x) == 1}
        given = {name: x for name, x in (given | self.bound).items() if name not in numbers}
        sizes = self._sizes(given)
        for name, number in numbers.items():
            given[name] = self._filled(name, number, sizes, otherwise=1)
        caches = self.caches if PROMPT in given else []
        for name in (*caches, *self.feedback.values()):
            if name not in given:
                kind = self.types[name]
                # Beside its batch, a state that grows has a second open dim, and starts empty.
                grows = name in caches or sum(isinstance(dim, Expr) for dim in _shape(kind)[1:]) > 1
                zero = np.zeros((), getattr(kind, "dtype", None))
                given[name] = self._filled(name, zero, sizes, otherwise=0 if grows else 1)
        return self._prompted(given, caches[0]) | given if caches else given

    def _sizes(self, given: Named) -> dict[str, int]:
        """What these arrays make of the model's named dims."""
        return {
            dim.name: size
            for name, shape in self.entrance.model_shapes(given).items()
            for dim, size in zip(_shape(self.types.get(name)), shape, strict=False)
            if isinstance(dim, Expr) and dim.name
        }

    def _filled(self, name: str, value: Array, sizes: Mapping[str, int], otherwise: int) -> Array:
        """One value in an input's shape. A dim that no other input sets is `otherwise`."""
        shape = [
            dim if isinstance(dim, int) else sizes.get(dim.name or "", otherwise)
            for dim in _shape(self.types[name])
        ]
        return np.full(shape, value)

    def _prompted(self, given: Named, cache: str) -> Named:
        """The mask and the positions of new tokens behind those in the cache."""
        if np.ndim(given[cache]) != len(_shape(self.types[cache])):
            raise InputError(
                f"the input `{cache}` is {self.types[cache]}, not {list(np.shape(given[cache]))}",
                hint=f"give the whole cache, or `{PROMPT}` alone",
            )
        *batch, new = np.shape(given[PROMPT]) or (1,)
        growing = [k for k, dim in enumerate(_shape(self.types[cache])) if isinstance(dim, Expr)]
        slots = np.shape(given[cache])[growing[-1] if growing[-1:] > [0] else -2]
        past = slots if np.any(given[cache]) else 0
        made = {
            _MASK: np.broadcast_to(
                np.repeat([1, 0, 1], [past, slots - past, new]), (*batch, slots + new)
            ),
            _POSITIONS: np.broadcast_to(np.arange(past, past + new), (*batch, new)),
            _BRANCH: np.full([1] * len(_shape(self.types.get(_BRANCH))), past > 0),
        }
        return {
            name: array.astype(kind.dtype)
            for name, array in made.items()
            if isinstance(kind := self.types.get(name), TensorType)
        }

    def arrays(self, name: str, given: Named) -> list[Array]:
        """What the exact run takes: in order, and in the model's dtypes."""
        with _naming(name):
            given = self.entrance.sides(given)[0]
        return self._bound_arrays(name, given)

    def _bound_arrays(self, name: str, given: Named, wide: Iterable[str] = ()) -> list[Array]:
        """`wide` is the reference's own state."""
        wanted = dict(self.types)
        for state in wide:
            if isinstance(kind := wanted[state], TensorType):
                wanted[state] = kind.with_dtype(at_least(kind.dtype))
        with _naming(name):
            return bind_inputs(list(wanted.items()), given)[0]

    def _bound(self, name: str, value: Any) -> Any:
        """Text is JSON, or else the name of a file."""
        kind = self.types[name]
        if isinstance(value, str):
            try:
                value = json.loads(value.lower())
            except (ValueError, RecursionError):
                if not Path(value).suffix:
                    raise UsageError(
                        f"`{value}` is no value for the input `{name}`",
                        hint="give a number, true, false, a list such as [1,2], or a file",
                    ) from None
                value = Path(value)
        if isinstance(value, os.PathLike):
            arrays = find_samples([value], {name: kind})[0].load()
            value = ordered_inputs([name], {k: x for k, x in arrays.items() if k == name})[0]
        if not isinstance(kind, TensorType):
            return value
        if kind.dtype in INTEGERS and isinstance(value, float) and value.is_integer():
            value = int(value)
        return bind_inputs([(name, kind.with_shape(None))], [value])[0][0]


def evenly_spaced(samples: Sequence[_Item], most: int) -> Sequence[_Item]:
    return samples[:: -(-len(samples) // most)]


@contextlib.contextmanager
def _naming(sample: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"`{sample}`: {error.message}", hint=error.hint) from None


def _shape(kind: Type | None) -> dims.Shape:
    return kind.shape if isinstance(kind, TensorType) and kind.ranked else ()


def _require_among(names: Iterable[str], known: Iterable[str], option: str, what: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise UsageError(
                f"{option} names `{name}`, which is not an {what} of the model",
                hint=f"{did_you_mean(name, known)}`mspy inspect` lists its {what}s",
            )
