"""A joined launch runs at its last step, where the memory plan may have given its inputs away."""

from collections.abc import Iterator, Sequence

from mspy.emulator.manifest import Buffer, KernelStep, Manifest, buffers_of
from mspy.emulator.plan import ALIGNMENT, round_up


def overwritten(manifest: Manifest, members: Sequence[int]) -> set[int] | None:
    """The buffers that must move for these steps to run as one, or None if that would not do."""
    steps, buffers = manifest.steps, manifest.buffers
    inner = {buffer for index in members[:-1] for buffer in steps[index].outputs}
    waiting: set[int] = set()
    doomed = set()
    for index in range(members[0], members[-1] + 1):
        step = steps[index]
        if index in members[:-1]:
            waiting |= set(step.inputs) - inner
            continue
        if not isinstance(step, KernelStep) or not waiting.isdisjoint(step.outputs):
            return None
        doomed |= {x for x in waiting for y in step.outputs if _overlap(buffers[x], buffers[y])}
    return doomed if all(buffers[x].space == "arena" for x in doomed) else None


def _overlap(a: Buffer, b: Buffer) -> bool:
    together = (a.space, a.region) == (b.space, b.region)
    return together and a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes


def moved(manifest: Manifest, needed_until: dict[int, int]) -> tuple[Sequence[Buffer], int]:
    """All the buffers, with these placed behind the arena, and the size of an arena for them."""
    if not needed_until:
        return manifest.buffers, manifest.arena_bytes
    buffers, start = list(manifest.buffers), round_up(manifest.arena_bytes, ALIGNMENT)
    live: list[tuple[int, int, int]] = []  # Where each begins and ends, and its last step.
    size = start
    for step, index in _first_uses(manifest, set(needed_until)):
        live = sorted(each for each in live if each[2] >= step)
        offset, nbytes = start, round_up(buffers[index].nbytes, ALIGNMENT)
        for begin, end, _ in live:
            offset = offset if offset + nbytes <= begin else end
        live.append((offset, offset + nbytes, needed_until[index]))
        buffers[index], size = buffers[index]._replace(offset=offset), max(size, offset + nbytes)
    return buffers, size


def _first_uses(manifest: Manifest, unseen: set[int]) -> Iterator[tuple[int, int]]:
    for position, step in enumerate(manifest.steps):
        for index in buffers_of(step):
            if index in unseen:
                unseen.remove(index)
                yield position, index
