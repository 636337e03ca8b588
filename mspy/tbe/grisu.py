"""Floats as nlohmann/json prints them.

Grisu2 (Loitsch, 2010) always reads back exactly, but its last digit is not always the one that
Python prints, and a kernel's name depends on every byte.
"""

import functools
import math


def float_text(value: float) -> str:
    if not math.isfinite(value):
        return "null"
    sign = "-" if math.copysign(1.0, value) < 0 else ""
    if value == 0:
        return f"{sign}0.0"
    digits, exponent = _digits(abs(value))
    point = len(digits) + exponent
    if not -4 < point <= 15:
        return f"{sign}{digits[0]}{'.' if digits[1:] else ''}{digits[1:]}e{point - 1:+03d}"
    if point <= 0:
        return f"{sign}0.{'0' * -point}{digits}"
    return f"{sign}{digits[:point].ljust(point, '0')}.{digits[point:] or '0'}"


def _digits(value: float) -> tuple[str, int]:
    """Digits d and an exponent e such that d * 10**e reads back as this positive value."""
    low, middle, high, fraction_bits, power = _scaled(value)
    width = high - low
    # Cut `high` after more and more digits, until what is cut off fits inside the interval.
    exponent = len(str(high >> fraction_bits)) - 1
    unit = 10**exponent << fraction_bits
    while high % unit > width:
        exponent -= 1
        if exponent >= 0:
            unit //= 10
        else:
            high, middle, width = high * 10, middle * 10, width * 10
    digits, cut = divmod(high, unit)
    # Step down while that stays inside the interval and comes closer to the value.
    while cut + unit <= width and abs(high - middle - cut - unit) < abs(high - middle - cut):
        digits, cut = digits - 1, cut + unit
    return str(digits), exponent - power


def _scaled(value: float) -> tuple[int, int, int, int, int]:
    """The value between the bounds of what rounds to it, times a power of ten, in fixed point.

    Also gives the number of fraction bits, 32 to 60, and that power.
    """
    exponent = max(math.frexp(value)[1] - 53, -1074)
    mantissa = int(math.ldexp(value, -exponent))
    below = 1 if mantissa == 2**52 and exponent > -1074 else 2  # Floats lie closer below 2**n.
    bounds = (4 * mantissa - below, 4 * mantissa, 4 * mantissa + 2)
    shift = 64 - bounds[2].bit_length()
    exponent -= 2 + shift
    # The library's table holds every eighth power of ten, from 10**-300 on.
    least_power = math.ceil((-61 - exponent) * 78913 / 2**18)
    power = least_power + (-300 - least_power) % 8
    factor, factor_exponent = _power_of_ten(power)
    low, middle, high = (((bound << shift) * factor + 2**63) >> 64 for bound in bounds)
    # Each product may be off by one, so the interval shrinks by that much.
    return low + 1, middle, high - 1, -(exponent + factor_exponent + 64), power


@functools.cache
def _power_of_ten(power: int) -> tuple[int, int]:
    """The nearest f * 2**e with a 64-bit f."""
    exponent = math.floor(power * math.log2(10)) - 63
    numerator = 10 ** max(power, 0) << max(-exponent, 0)
    denominator = 10 ** max(-power, 0) << max(exponent, 0)
    return (2 * numerator + denominator) // (2 * denominator), exponent
