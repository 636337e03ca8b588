from collections.abc import Collection
from typing import final

from mspy.ir import Operator

@final
class Constant:
    """Matches a constant, and binds it if it has a name.

    With `near` it must be that one number. `single` says whether it has exactly one element.
    """

    def __init__(
        self, name: str = "", *, near: float | None = None, single: bool | None = None
    ) -> None: ...

@final
class Pattern:
    """Matches a node whose operator is one of `kinds`, and whose first inputs match `operands`.

    An operand that is a string binds any value to that name, and must be the same value wherever
    the name recurs. An inner pattern matches a first output that nothing else reads, unless it is
    `shared`, and binds its node to `name`. With `commutes`, two operands match in either order.
    Some input, whichever it is, must come from the root of `among`, which binds nothing.
    """

    kinds: type[Operator] | tuple[type[Operator], ...]

    def __init__(
        self,
        kinds: type[Operator] | tuple[type[Operator], ...],
        *operands: str | Constant | Pattern,
        among: Pattern | None = None,
        name: str = "",
        shared: bool = False,
        commutes: bool = False,
    ) -> None: ...
    def matches(self, kind: type[Operator]) -> bool:
        """A family stands for its members. An operator derived from another must be named."""
    def may_occur(self, kinds: Collection[type[Operator]]) -> bool:
        """Whether it could match in a graph that has only these kinds of operator."""
