"""OPA's numbers in an engine that has only 64-bit integers and floats.

OPA compares decimals exactly, and calculates with 64 bits of mantissa: `19.99 * 100` is 1999. So arithmetic is done
here. A number that the engine cannot hold gets a stand-in: a nearby float that no other number in this evaluation
has. It compares as the true number would, and is exchanged for it whenever it comes back here.
"""

import math
import operator
import re
import threading
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

Number = int | float

_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789.E", b"0000000000e")
_LONG_NUMBER = re.compile(r"(?<![\d.])\d[\d.]{15,40}(?:[eE][-+]?\d{1,3})?")


class RefusalError(Exception):
    """The engine cannot answer as OPA would. The text is shown to callers, so it quotes no value."""


class _Evaluation(threading.local):
    sources: tuple[str, ...] = ()  # the texts that its other numbers come from
    stand_ins: dict[float, Decimal] | None = None
    taken: list[frozenset[float]]


_evaluation = _Evaluation()


def begin_evaluation(*sources: str) -> None:
    _evaluation.sources, _evaluation.stand_ins = sources, None


def may_be_inexact(encoded: bytes) -> bool:
    """False only if the engine can hold every number in this JSON as it is."""
    shapes = encoded.translate(_DIGITS_AS_ZEROS)
    return b"0" * 16 in shapes or b"0e" in shapes


def holdable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: holdable(member) for key, member in value.items()}
    if isinstance(value, list):
        return [holdable(member) for member in value]
    if isinstance(value, Decimal) or (type(value) in (int, float) and not abs(value) < 2**53):
        return hold(Decimal(str(value)))
    return value


def is_holdable(number: Decimal) -> bool:
    return _is_machine_integer(number) or (_is_float_range(number) and Decimal(repr(float(number))) == number)


def hold(number: Decimal) -> Number:
    if _is_machine_integer(number):
        return int(number)
    if not _is_float_range(number):
        raise RefusalError("refused: a number is too large, small or precise for the embedded engine")
    nearest = float(number)
    shown = Decimal(repr(nearest))
    if _evaluation.stand_ins is None:
        if shown == number and _is_short(shown):
            return nearest
        _evaluation.stand_ins, _evaluation.taken = {}, []
    if shown != number:
        if _is_short(shown):  # anyone may write that number, so step past it
            nearest = math.nextafter(nearest, math.inf if number > shown else -math.inf)
        if not _evaluation.taken:
            _evaluation.taken = [*map(_kept_long_numbers, _evaluation.sources[:2])]
            _evaluation.taken += map(_long_numbers, _evaluation.sources[2:])
    clashes = shown != number and any(abs(nearest) in taken for taken in _evaluation.taken)
    if clashes or _evaluation.stand_ins.setdefault(nearest, number) != number:
        raise RefusalError("refused: two numbers are too close for the embedded engine to tell apart")
    return nearest


def exact(number: Any) -> Decimal:
    if type(number) not in (int, float):
        raise TypeError("expects a number")
    return (_evaluation.stand_ins or {}).get(number) or Decimal(repr(number))


def _is_machine_integer(number: Decimal) -> bool:
    return -(2**63) <= number < 2**64 and number == number.to_integral_value()


def _is_float_range(number: Decimal) -> bool:
    """Between the two ranges, floats are too coarse to compare with the engine's integers."""
    return 1e-300 < number.copy_abs() < 1e15 or 2e19 < number.copy_abs() < 1e300


def _is_short(number: Decimal) -> bool:
    return Context(prec=15).plus(number) == number


def _long_numbers(text: str) -> frozenset[float]:
    found = (Decimal(number) for number in _LONG_NUMBER.findall(text) if number.count(".") < 2)
    return frozenset(float(number) for number in found if is_holdable(number))


_kept_long_numbers = lru_cache(maxsize=4)(_long_numbers)  # a policy and its lists


def _rounded(value: Fraction) -> Fraction:
    """To 64 bits of mantissa, ties to even."""
    unit = Fraction(2) ** (value.numerator.bit_length() - value.denominator.bit_length() - 64)
    if abs(value) >= unit * 2**64:
        unit *= 2
    return round(value / unit) * unit


def _operand(number: Any) -> Fraction:
    return _rounded(Fraction(exact(number)))


def _result(value: Fraction) -> Number:
    """The shortest decimal that rounds to the value, which is what OPA keeps."""
    if value.denominator == 1 and abs(value) < 2**63:
        return int(value)
    for digits in range(18, 23):
        for rounding in ("ROUND_HALF_EVEN", "ROUND_DOWN", "ROUND_UP"):
            candidate = Context(prec=digits, rounding=rounding).divide(value.numerator, value.denominator)
            if _rounded(Fraction(candidate)) == value:
                return hold(candidate)
    raise AssertionError("21 digits tell any two mantissas apart")


def _arithmetic(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Number]:
    def calculate(left: Any, right: Any) -> Number:
        if type(left) is type(right) is int and operation is not operator.truediv:
            whole: int = operation(left, right)
            if abs(whole) < 2**63:
                return whole
        if operation is operator.truediv and right == 0:
            raise ZeroDivisionError("divide by zero")
        return _result(_rounded(operation(_operand(left), _operand(right))))

    return calculate


plus, minus, times, divide = map(_arithmetic, [operator.add, operator.sub, operator.mul, operator.truediv])


def remainder(left: Any, right: Any) -> int:
    if type(left) is not int or type(right) is not int:
        raise TypeError("expects whole numbers")
    return abs(left) % abs(right) * (-1 if left < 0 else 1)


def _members(collection: Any) -> list[Any]:
    if not isinstance(collection, list | set):
        raise TypeError("expects an array or a set")
    return sorted(collection) if isinstance(collection, set) else collection


def total(collection: Any) -> Number:
    members = _members(collection)
    if all(type(member) is int for member in members):
        if abs(whole := sum(members)) >= 2**63:
            raise RefusalError("a sum is too large")  # OPA's would wrap around
        return int(whole)
    return _result(reduce(lambda so_far, member: _rounded(so_far + _operand(member)), members, Fraction(0)))


def product(collection: Any) -> Number:
    return _result(
        reduce(lambda so_far, member: _rounded(so_far * _operand(member)), _members(collection), Fraction(1))
    )


def absolute(number: Any) -> Number:
    return _result(abs(_operand(number)))


def floor(number: Any) -> Number:
    return _result(Fraction(math.floor(_operand(number))))


def ceil(number: Any) -> Number:
    return _result(Fraction(math.ceil(_operand(number))))


def nearest_whole(number: Any) -> Number:
    value = _operand(number)
    return _result(Fraction(int(_rounded(value + Fraction(-1 if value < 0 else 1, 2)))))


def to_number(value: Any) -> Number:
    if value is None or isinstance(value, bool):
        return int(bool(value))
    if isinstance(value, str) and re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?", value):
        return hold(Decimal(value))
    return hold(exact(value))
