"""Mutates one field of a protobuf message and mends the lengths around it."""

from helpers.fuzz import mutate_bytes

NUMBERS = [0, 1, 2, 3, 4, 7, 16, 33, 255, 2**31, 2**40, 2**63 - 1, 2**63, 2**64 - 1, 2**64 - 2]


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def read_varint(data, at):
    number = 0
    for shift in range(0, 70, 7):
        number, at = number | (data[at] & 0x7F) << shift, at + 1
        if data[at - 1] < 0x80:
            return number, at
    raise IndexError


def fields(data):
    """Pairs of a tag and a number or bytes. None if the bytes are no message."""
    found, at = [], 0
    try:
        while at < len(data):
            tag, at = read_varint(data, at)
            if tag & 7 == 0:
                value, at = read_varint(data, at)
            else:
                length, at = read_varint(data, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
                value, at = data[at : at + length], at + length
            found.append((tag, value))
    except (IndexError, KeyError):
        return None
    return found if at == len(data) else None


def encoded(tag, value):
    if isinstance(value, int):
        return varint(tag) + varint(value)
    return varint(tag) + (varint(len(value)) if tag & 7 == 2 else b"") + value


def mutate(data, rng, depth=0):
    found = fields(data)
    if not found or depth > 20 or rng.random() < 0.02:
        return mutate_bytes(data, rng)
    weights = [3 if isinstance(value, int) else min(len(value), 200) + 1 for _, value in found]
    (at,), choice = rng.choices(range(len(found)), weights), rng.random()
    tag, value = found[at]
    if choice < 0.05:
        del found[at]
    elif choice < 0.1:
        found.insert(rng.randrange(len(found)), found[at])
    elif isinstance(value, int):
        found[at] = tag, rng.choice([*NUMBERS, rng.randrange(30), value + 1])
    elif choice < 0.15:
        found[at] = tag, rng.choice([other for kind, other in found if kind & 7 == tag & 7])
    else:
        found[at] = tag, mutate(value, rng, depth + 1)
    return b"".join(encoded(*field) for field in found)
