"""Exact amounts, and rounding that keeps their sum.

A GPU-millisecond's price has no finite decimals, so amounts are whole ticks until they are shown.
"""

from decimal import Decimal
from fractions import Fraction

from fairgpu.model.units import HOUR

FINEST = 30
"""Decimal places that an amount keeps."""
TICKS: int = HOUR * 10**FINEST
"""In one unit of the currency."""
CENTS = 2
ZERO = Decimal(0)


def ticks(amount: Decimal | Fraction) -> int:
    numerator, denominator = amount.as_integer_ratio()
    return numerator * TICKS // denominator


def rounded(amount: int, places: int) -> int:
    """Halves go up."""
    step: int = TICKS // 10**places
    return (amount + step // 2) // step * step


def decimal(amount: int, places: int = 0) -> Decimal:
    """With no zeros at the end, beyond `places`."""
    if not amount and not places:
        return ZERO
    whole, part = divmod(abs(amount) // HOUR, 10**FINEST)
    digits = f"{part:0{FINEST}}".rstrip("0").ljust(places, "0")
    return Decimal(f"{'-' if amount < 0 else ''}{whole}.{digits}")


class Rounder:
    """Carries each remainder to the next amount, so that the results add up to the rounded sum."""

    def __init__(self, places: int, carried: int = 0) -> None:
        self._step: int = TICKS // 10**places
        self._carried = carried

    def __call__(self, amount: int) -> int:
        if not amount:
            return 0
        owed = amount + self._carried
        result = (owed + self._step // 2) // self._step * self._step
        self._carried = owed - result
        return result
