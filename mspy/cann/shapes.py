"""`--input_shape`, its ranges, and the three options that list profiles."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

from mspy.ir import Graph, TensorType
from mspy.passes.inference import InputShapes, infer, parse_input_shape, require_static_inputs
from mspy.support.errors import Error, UsageError

OPEN: Final = -1
MAX_PROFILES: Final = 100
BATCH: Final = "dynamic_batch_size"
IMAGE: Final = "dynamic_image_size"
DIMS: Final = "dynamic_dims"
_EXAMPLES: Final = {BATCH: "1,2,4", IMAGE: "416,416;832,832", DIMS: "20,20;40,40"}
_PLANES: Final = ([2, 3], [1, 2])  # Height and width, in NCHW and in NHWC.

# ATC's syntax, or the same as numbers.
BatchSizes: TypeAlias = str | Sequence[int]
DynamicDims: TypeAlias = str | Sequence[Sequence[int]]
# A shape for each input.
Case: TypeAlias = Mapping[str, Sequence[int]]


class SizeRange(NamedTuple):
    """The range `low~high`, with both ends. A `high` of -1 is no limit."""

    low: int
    high: int

    def __str__(self) -> str:
        return f"{self.low}~{self.high}"


Sizes: TypeAlias = tuple[int | SizeRange, ...]


class Shapes(NamedTuple):
    """The input shapes that a compiled model takes."""

    inputs: tuple[tuple[str, Sizes], ...] = ()
    option: str | None = None  # The one that lists the profiles.
    profiles: tuple[tuple[int, ...], ...] = ()  # As that option lists them.

    @staticmethod
    def of(
        input_shape: InputShapes | None = None,
        dynamic_batch_size: BatchSizes | None = None,
        dynamic_image_size: DynamicDims | None = None,
        dynamic_dims: DynamicDims | None = None,
    ) -> "Shapes":
        listed = {BATCH: dynamic_batch_size, IMAGE: dynamic_image_size, DIMS: dynamic_dims}
        given = [option for option, value in listed.items() if value is not None]
        if given[1:]:
            raise UsageError(
                f"--{given[0]} and --{given[1]} exclude each other",
                hint="list all the sizes in --dynamic_dims alone",
            )
        inputs = _inputs(input_shape) if input_shape else ()
        if not given:
            return Shapes(inputs)
        shapes = Shapes(inputs, given[0], _profiles(given[0], listed[given[0]]))
        return shapes._verified() if inputs else shapes

    @staticmethod
    def covering(cases: Iterable[Case]) -> "Shapes":
        """Just these: as one shape, as batch or image sizes, or else as `--dynamic_dims`."""
        columns = _columns(cases)
        inputs = tuple(
            (name, tuple(OPEN if len(set(dim)) > 1 else dim[0] for dim in dims))
            for name, dims in columns.items()
        )
        slots = Shapes(inputs).slots
        rows = tuple(sorted(set(zip(*(columns[x][axis] for x, axis in slots), strict=True))))
        if not rows:
            return Shapes(inputs)
        if all(axis == 0 for _, axis in slots) and all(len(set(row)) == 1 for row in rows):
            return Shapes(inputs, BATCH, tuple(row[:1] for row in rows))
        return Shapes(inputs, DIMS, rows)

    @staticmethod
    def spanning(cases: Iterable[Case]) -> "Shapes":
        """With a range for each dim in which these differ."""
        return Shapes(
            tuple(
                (name, tuple(SizeRange(min(d), max(d)) if len(set(d)) > 1 else d[0] for d in dims))
                for name, dims in _columns(cases).items()
            )
        )

    def as_image_sizes(self) -> "Shapes | None":
        """The same profiles as `--dynamic_image_size`, which unlike `--dynamic_dims` takes AIPP."""
        images = {name for name, _ in self.slots}
        cases = self.cases
        planes = [{tuple(case[name][2:]) for name in images} for case in cases]
        if any(axis < 2 or len(cases[0][name]) != 4 for name, axis in self.slots):
            return None
        if not images or any(len(each) > 1 for each in planes):
            return None
        inputs = tuple((x, (*s[:2], OPEN, OPEN) if x in images else s) for x, s in self.inputs)
        return Shapes(inputs, IMAGE, tuple(each.pop() for each in planes))

    @property
    def text(self) -> str:
        """As `--input_shape` takes it."""
        return case_text({name: sizes for name, sizes in self.inputs if can_be_listed(name)})

    @property
    def profiles_text(self) -> str:
        between = "," if self.option == BATCH else ";"
        return between.join(",".join(map(str, profile)) for profile in self.profiles)

    @property
    def slots(self) -> list[tuple[str, int]]:
        """The input and the axis of each -1."""
        return [(x, axis) for x, sizes in self.inputs for axis, n in enumerate(sizes) if n == OPEN]

    @property
    def as_dynamic_dims(self) -> list[list[int]] | None:
        """Each profile, with a size for each -1."""
        rows = [[case[x][axis] for x, axis in self.slots] for case in self.cases]
        return rows if self.profiles else None

    @property
    def has_ranges(self) -> bool:
        return any(isinstance(size, SizeRange) for _, sizes in self.inputs for size in sizes)

    @property
    def fixed(self) -> dict[str, tuple[int, ...]]:
        """What holds in every case. The other dims are -1."""
        return {
            x: tuple(OPEN if isinstance(n, SizeRange) else n for n in s) for x, s in self.inputs
        }

    @property
    def cases(self) -> list[dict[str, tuple[int, ...]]]:
        """Each profile, or both ends of the ranges, or else the one shape. A free dim stays -1."""
        if self.profiles:
            return [self._filled(profile) for profile in self.profiles]
        low, high = (
            {x: tuple(n[end] if isinstance(n, SizeRange) else n for n in s) for x, s in self.inputs}
            for end in (0, 1)
        )
        return [low] if low == high else [low, high]

    def starting_at(self, least: int) -> "Shapes":
        """With no range starting below this, as far as its end allows."""

        def raised(size: int | SizeRange) -> int | SizeRange:
            if not isinstance(size, SizeRange):
                return size
            start = least if size.high == OPEN else min(least, size.high)
            return size._replace(low=max(size.low, start))

        return self._replace(inputs=tuple((x, tuple(map(raised, s))) for x, s in self.inputs))

    def takes(self, case: Case) -> bool:
        """Inputs that only one side names are no obstacle."""
        allowed: list[Mapping[str, Sizes]] = [*self.cases] if self.profiles else [dict(self.inputs)]
        return any(fits(case, each) for each in allowed)

    def for_model(self, graph: Graph) -> "Shapes":
        """Profiles with no `--input_shape` fill the model's own open dims."""
        if self.inputs or not self.profiles:
            return self
        inputs = tuple(
            (x.name, tuple(dim if isinstance(dim, int) else OPEN for dim in x.shape))
            for x in graph.inputs
            if isinstance(x.type, TensorType) and x.type.ranked and x.default is None
        )
        return self._replace(inputs=inputs)._verified()

    def static_graphs(self, graph: Graph) -> Iterable[Graph]:
        """The typed graph for each profile."""
        shapes = self.for_model(graph)
        for profile, case in zip(shapes.profiles, shapes.cases, strict=True):
            try:
                static = infer(graph, case)
            except Error as error:
                message = f"under the profile {list(profile)}, {error.message}"
                raise type(error)(message, hint=error.hint, node=error.node) from None
            require_static_inputs(static)
            yield static

    def _filled(self, profile: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        sizes = iter(profile * len(self.slots))  # Batch and image sizes hold for every input.
        return {x: tuple(next(sizes) if n == OPEN else n for n in s) for x, s in self.fixed.items()}

    def _verified(self) -> "Shapes":
        slots = self.slots
        if self.has_ranges:
            raise UsageError(
                f"--{self.option} excludes ranges in --input_shape",
                hint="put -1 in the place of each range, or leave the profiles out",
            )
        if not slots:
            raise UsageError(
                "profiles are given, but no input has an open dim for them to fill",
                hint='put -1 in --input_shape, as in "x:-1,3,224,224"; `mspy batch` frees a batch',
            )
        for name, axis in slots:
            axes = [axis for other, axis in slots if other == name]
            if self.option == BATCH and axis:
                raise UsageError(
                    f"--{BATCH} fills dim 0 alone, and dim {axis} of `{name}` is open too",
                    hint="give that size in --input_shape, or use --dynamic_dims",
                )
            if self.option == IMAGE and (axes not in _PLANES or len(self.fixed[name]) != 4):
                raise UsageError(
                    f"--{IMAGE} fills an image's height and width, but `{name}` is "
                    f"{list(self.fixed[name])}",
                    hint='open just those two of four dims, as in "x:1,3,-1,-1", or use --' + DIMS,
                )
        wanted = {BATCH: slots[:1], IMAGE: slots[:2]}.get(self.option or "", slots)
        for profile in self.profiles:
            if len(profile) != len(wanted):
                places = ", ".join(f"dim {axis} of `{name}`" for name, axis in wanted)
                raise UsageError(
                    f"the profile {list(profile)} does not have one size for each of the "
                    f"{len(wanted)} open dims",
                    hint=f"give sizes, in order, for {places}; semicolons part the profiles",
                )
        count, distinct = len(self.profiles), len(set(self.profiles))
        if not 2 <= count <= MAX_PROFILES or distinct < count:
            raise UsageError(
                f"the profiles must be 2 to {MAX_PROFILES}, all different; there are {count}, "
                f"of which {distinct} differ",
                hint="for a single shape, give it in --input_shape alone",
            )
        return self


def can_be_listed(name: str) -> bool:
    """Whether an input of this name can stand in `--input_shape`."""
    return name == name.strip(" \t\n\r\v\f") and ";" not in name and "\0" not in name


def case_text(case: Mapping[str, Sequence[int | SizeRange]]) -> str:
    return ";".join(f"{name}:{','.join(map(str, sizes))}" for name, sizes in case.items())


def fits(case: Case, allowed: Mapping[str, Sequence[int | SizeRange]]) -> bool:
    return all(
        len(case[name]) == len(sizes) and all(map(_allows, sizes, case[name]))
        for name, sizes in allowed.items()
        if name in case
    )


def _allows(allowed: int | SizeRange, size: int) -> bool:
    low, high = allowed if isinstance(allowed, SizeRange) else (allowed, allowed)
    return low <= size and (high == OPEN or size <= high)


def _columns(cases: Iterable[Case]) -> dict[str, list[tuple[int, ...]]]:
    """For each input and dim, its size in each case."""
    listed = list(cases)
    return {x: list(zip(*(case[x] for case in listed), strict=False)) for x in listed[0]}


def _inputs(given: InputShapes) -> tuple[tuple[str, Sizes], ...]:
    if isinstance(given, str):
        given = re.sub(r":\s*\[([^][;]*)\]", r":\1", given)  # Some releases take brackets.
        parse_input_shape(given)  # It knows the syntax, but forgets the ranges.
        entries = (entry.rpartition(":") for entry in given.split(";") if entry.strip())
        given = {x.strip(): sizes.split(",") if sizes.strip() else [] for x, _, sizes in entries}  # type: ignore[misc]
    if not isinstance(given, Mapping) or not all(hasattr(s, "__iter__") for s in given.values()):
        raise UsageError(
            "input_shape does not say which input has which shape",
            hint='give a dict of shapes by name, or write it as "name:1,3,224,224;other:1,10"',
        )
    return tuple((name, tuple(_size(n, name) for n in sizes)) for name, sizes in given.items())


def _size(given: object, name: str) -> int | SizeRange:
    found = re.fullmatch(r"\s*(?:-1|(\d{1,18})(?:\s*~\s*(-1|\d{1,18}))?)\s*", str(given), re.ASCII)
    if not found:
        raise UsageError(
            f"the shape of `{name}` is not made of sizes: it has `{given}`",
            hint="use whole numbers",
        )
    if found[2] in (None, found[1]):
        return int(found[1] or OPEN)
    span = SizeRange(int(found[1]), int(found[2]))
    if OPEN < span.high < span.low:
        raise UsageError(
            f"the range `{span}` of `{name}` is empty", hint=f"write {span.high}~{span.low}"
        )
    return span


def _profiles(option: str, given: Any) -> tuple[tuple[int, ...], ...]:
    if option == BATCH:
        return tuple((size,) for size in _sizes(option, given))
    entries = filter(str.strip, given.split(";")) if isinstance(given, str) else given
    listed = entries if hasattr(entries, "__iter__") else [entries]
    return tuple(_sizes(option, entry) for entry in listed) or (_sizes(option, ""),)


def _sizes(option: str, given: Any) -> tuple[int, ...]:
    items = given.strip(", ").split(",") if isinstance(given, str) else given
    words = [str(item).strip() for item in (items if hasattr(items, "__iter__") else [items])]
    for word in words or [""]:
        if not re.fullmatch(r"0{0,9}[1-9]\d{0,17}", word, re.ASCII):
            raise UsageError(
                f"`{word}` in the profiles is not a positive size",
                hint=f'write them as --{option} "{_EXAMPLES[option]}"',
            )
    return tuple(map(int, words))
