"""The formulas of the table. `src/family/transformers/formulas.hpp` specifies them, and this is their twin."""

import json
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

Formula = Any
Settings = dict[str, Any]
Numbers = dict[str, int]

UNKNOWN: Any = object()

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "==": operator.eq,
    "<": operator.lt,
    "int": int,
    "ceil": math.ceil,
}


def setting(settings: Settings, path: str, without_parent: Any = None) -> Any:
    value: Any = settings
    for key in path.split("."):
        if not isinstance(value, dict):
            return without_parent
        value = value.get(key)
    return value


def evaluate(formula: Formula, settings: Settings, numbers: Numbers) -> Any:
    if isinstance(formula, str):
        return numbers[formula[1:-1]] if formula[0] == "{" else setting(settings, formula, UNKNOWN)
    if not isinstance(formula, list):
        return UNKNOWN if formula is None else formula
    name = formula[0]
    values = [evaluate(part, settings, numbers) for part in operands(formula)]
    if name == "and" and any(value is not UNKNOWN and not value for value in values):
        return False
    if values[0] is UNKNOWN:
        return UNKNOWN
    if name == "if":
        return values[1] if values[0] else values[2]
    return UNKNOWN if any(value is UNKNOWN for value in values) else apply(formula, values)


def apply(formula: list[Any], values: list[Any]) -> Any:
    name, first = formula[0], values[0]
    if name in ("and", "not"):
        return name == "and" or not first
    if name == "is":
        return first is formula[2]
    if name == "among":
        return True if first in formula[2] else False if first in formula[3] else UNKNOWN
    if name == "len":
        return len(first) if isinstance(first, list | dict) else UNKNOWN
    if name == "has":
        return values[1] in (first or ()) if isinstance(first, list | None) else UNKNOWN
    if name == "at":
        return first[values[1]] if isinstance(first, list) and -len(first) <= values[1] < len(first) else UNKNOWN
    if not all(isinstance(value, int | float) for value in values) or (name in ("/", "//", "%") and not values[1]):
        return UNKNOWN
    return ARITHMETIC[name](*values)


def operands(formula: list[Any]) -> list[Any]:
    """Without the name, and without what stands for itself."""
    return formula[1:2] if formula[0] in ("is", "among") else formula[1:]


def words_in(formula: Formula) -> set[str]:
    if isinstance(formula, list):
        return {word for part in operands(formula) for word in words_in(part)}
    return {formula} if isinstance(formula, str) else set()


def keys_in(formula: Formula) -> set[str]:
    return {word for word in words_in(formula) if word[0] != "{"}


def negation(formula: Formula) -> Formula:
    return formula[1] if isinstance(formula, list) and formula[0] == "not" else ["not", formula]


def generalisations(formula: Formula, holes: list[str]) -> Iterator[Formula]:
    """A layer's number reaches a trace as a constant, so any constant may stand for a hole."""
    for constant in sorted(constants_in(formula)):
        for hole in holes:
            for word in (f"{{{hole}}}", ["+", f"{{{hole}}}", 1]):
                yield with_replaced(formula, constant, word)


def constants_in(formula: Formula) -> set[int]:
    if isinstance(formula, list):
        return {constant for part in operands(formula) for constant in constants_in(part)}
    return {formula} if type(formula) is int and formula >= 0 else set()


def with_replaced(formula: Formula, constant: int, word: Formula) -> Formula:
    if isinstance(formula, list):
        parts = [with_replaced(part, constant, word) for part in operands(formula)]
        return [formula[0], *parts, *formula[1 + len(parts) :]]
    return word if type(formula) is int and formula == constant else formula


def distinct(formulas: list[Formula]) -> list[Formula]:
    return list({json.dumps(formula): formula for formula in formulas}.values())
