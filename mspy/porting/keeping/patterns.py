"""Patterns in a model: nodes that belong together, and those that play one role in each layer."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Final, TypeAlias

from mspy.checking.nodes.survey import Entry

_LONGEST: Final = 8  # Nodes in the side branch of a pattern.

Step: TypeAlias = Callable[[Entry], Iterable[Entry]]


def users(entry: Entry) -> Iterable[Entry]:
    return entry.users


def producers(entry: Entry) -> Iterable[Entry]:
    return entry.producers


def reach(entries: Iterable[Entry], step: Step) -> set[Entry]:
    """The nodes that only pass values on, and lead from these in one direction."""
    found, pending = set[Entry](), list(entries)
    while pending:
        for other in step(pending.pop()):
            if other not in found and other.passes_on:
                found.add(other)
                pending.append(other)
    return found


def neighbours(entries: Collection[Entry], step: Step) -> set[Entry]:
    """The next nodes in one direction that compute."""
    near = (other for entry in (*entries, *reach(entries, step)) for other in step(entry))
    return {other for other in near if not other.passes_on}


class Patterns:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self._working = [entry for entry in entries if not entry.passes_on]
        self._next = {entry: neighbours([entry], users) for entry in self._working}
        self._previous = {entry: neighbours([entry], producers) for entry in self._working}
        self._roles = self._signatures(self._next)
        self._alike: list[dict[Entry, list[Entry]]] = []
        for signatures in self._roles, self._signatures(self._previous):
            classes: dict[Hashable, list[Entry]] = {}
            for entry, signature in signatures.items():
                classes.setdefault(signature, []).append(entry)
            self._alike.append({entry: classes[key] for entry, key in signatures.items()})

    def twins(self, entries: Collection[Entry]) -> set[Entry]:
        """These, and the nodes that have the same operators two steps before them or after."""
        classes = {id(c): c for alike in self._alike for e in entries if (c := alike.get(e))}
        return set(entries).union(*classes.values())

    def roles(self, entries: Iterable[Entry]) -> list[set[Entry]]:
        """The nodes by their role, the last in the model first."""
        found: dict[Hashable, set[Entry]] = {}
        for entry in sorted(entries, key=lambda entry: -entry.position):
            found.setdefault(self._roles.get(entry, entry), set()).add(entry)
        return list(found.values())

    def whole(self, entries: Collection[Entry]) -> set[Entry]:
        """These, and each short side branch that one lies on, with the node that it rejoins.

        A spelled-out norm, softmax or GELU is such a branch: it leaves a value and comes back.
        """
        found = set(entries)
        for join in self._working:
            for branch in self._branches_into(join):
                if not branch.isdisjoint(entries):
                    found |= {*branch, join}
        return found

    def _branches_into(self, join: Entry) -> Iterable[set[Entry]]:
        for last in self._previous[join]:
            direct = self._sources(join) - {last}
            branch, frontier = set[Entry](), {last}
            while frontier and len(branch | frontier) <= _LONGEST:
                if any(entry.on_cube for entry in frontier):
                    break
                branch |= frontier
                sources = set[Entry | None]().union(*map(self._sources, frontier))
                if not sources.isdisjoint(direct):
                    yield branch
                    break
                frontier = {entry for entry in sources if entry} - branch

    def _sources(self, entry: Entry) -> set[Entry | None]:
        """None stands for the model's inputs."""
        from_input = any(each.reads_input for each in (entry, *reach([entry], producers)))
        return {*self._previous[entry], *[None] * from_input}

    def _signatures(self, near: dict[Entry, set[Entry]]) -> dict[Entry, Hashable]:
        found: dict[Entry, Hashable] = {entry: entry.node.op_type for entry in near}
        for _ in range(2):
            found = {
                entry: (entry.node.op_type, frozenset(map(found.__getitem__, others)))
                for entry, others in near.items()
            }
        return found
