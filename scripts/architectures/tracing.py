"""Values of a config that remember how they were computed, so that a built model tells the formulas of its shapes."""

import builtins
import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel

from .formulas import ARITHMETIC, Formula, keys_in


@dataclass
class Trace:
    """What the code of a model did with its config."""

    branches: list[tuple[Formula, Any, Any]] = field(default_factory=list)  # Each with the two values it compared.
    counts: list[Formula] = field(default_factory=list)  # Of loops.
    texts: set[tuple[str, str]] = field(default_factory=set)  # A key, and a text that it could have been.
    reads: set[tuple[type, str, str]] = field(default_factory=set)  # A config class, its key, and a line of code.


current = Trace()


def start_trace() -> Trace:
    global current
    current = Trace()
    return current


def is_model_code(frame: Any) -> bool:
    return "/transformers/models/" in frame.f_code.co_filename or frame.f_code.co_filename.endswith(
        "modeling_layers.py"
    )


class Traced:
    formula: Formula

    def __deepcopy__(self, memo: object) -> "Traced":
        return self


class TracedInt(Traced, int):
    __hash__ = int.__hash__


class TracedFloat(Traced, float):
    __hash__ = float.__hash__


class TracedText(Traced, str):
    def could_be(self, texts: Any) -> None:
        current.texts.update((key, str(text)) for key in keys_in(self.formula) for text in texts if type(text) is str)

    def __eq__(self, other: object) -> bool:
        if is_model_code(sys._getframe(1)):
            self.could_be([other])
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        if is_model_code(sys._getframe(1)):
            self.could_be([other])
        return str.__ne__(self, other)

    def __hash__(self) -> int:
        """It is being looked up, maybe in a small table of classes."""
        frame = sys._getframe(1)
        if is_model_code(frame):
            for table in [*(frame.f_globals.get(name) for name in frame.f_code.co_names), *frame.f_code.co_consts]:
                if (
                    table is not None
                    and type(table) in (dict, frozenset)
                    and len(table) <= 8
                    and str.__str__(self) in table
                ):
                    self.could_be(table)
        return str.__hash__(self)


def traced(value: Any, formula: Formula) -> Any:
    if isinstance(value, dict):
        if formula in ("id2label", "label2id") or isinstance(formula, list):
            return dict(value)
        return {key: traced(item, f"{formula}.{key}" if formula else str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [traced(item, ["at", formula, index]) for index, item in enumerate(value)]
    kind = {int: TracedInt, float: TracedFloat, str: TracedText}.get(type(value))
    if kind is None or str(formula).endswith(("model_type", "dtype")):
        return value
    result = kind(value)
    result.formula = formula
    return result


def plain(value: Any) -> Any:
    if isinstance(value, TracedInt):
        return int.__int__(value)
    return value.real if isinstance(value, TracedFloat) else value


def formula_of(value: Any) -> Formula:
    return value.formula if isinstance(value, Traced) else int(value) if isinstance(value, bool) else value


def operation(name: str, is_swapped: bool = False, is_negated: bool = False) -> Callable[..., Any]:
    def method(*values: Any) -> Any:
        if not all(isinstance(value, int | float) for value in values):
            return NotImplemented
        ordered = values[::-1] if is_swapped else values
        formula = [name, *map(formula_of, ordered)]
        result = ARITHMETIC[name](*map(plain, ordered))
        if not isinstance(result, bool):
            return traced(result, formula)
        if is_model_code(sys._getframe(1)):
            current.branches.append((formula, plain(ordered[0]), plain(ordered[1])))
        return result != is_negated

    return method


def truth(value: Any) -> bool:
    if is_model_code(sys._getframe(1)):
        current.branches.append((["==", value.formula, 0], plain(value), 0))
    return bool(plain(value))


def define_operators(kind: type) -> None:
    words = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
    methods = {word: operation(name) for word, name in words.items()}
    methods |= {f"r{word}": operation(name, is_swapped=True) for word, name in words.items()}
    methods |= {"eq": operation("=="), "ne": operation("==", is_negated=True), "bool": truth}
    methods |= {"lt": operation("<"), "ge": operation("<", is_negated=True), "ceil": operation("ceil")}
    methods |= {"gt": operation("<", is_swapped=True), "le": operation("<", is_swapped=True, is_negated=True)}
    for word, method in methods.items():
        setattr(kind, f"__{word}__", method)


class IntStandIn(type):
    """The built-in `int` returns no subclass, and so would lose the formula."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, int)

    def __call__(cls, *values: Any) -> Any:
        if values and isinstance(values[0], TracedFloat):
            return traced(math.trunc(plain(values[0])), ["int", values[0].formula])
        return values[0] if values and isinstance(values[0], TracedInt) else int(*values)


def traced_range(*bounds: Any) -> range:
    if len(bounds) < 3 and any(isinstance(bound, Traced) for bound in bounds):
        current.counts.append(formula_of(bounds[0] if len(bounds) == 1 else bounds[1] - bounds[0]))
    return builtins.range(*bounds)


def install() -> None:
    """Call it once, in a process that does nothing else."""
    define_operators(TracedInt)
    define_operators(TracedFloat)
    original = PreTrainedConfig.__getattribute__

    def read(config: Any, key: str) -> Any:
        frame = sys._getframe(1)
        while frame.f_code.co_name == "__getattribute__" and frame.f_back is not None:
            frame = frame.f_back
        if key[0] != "_" and is_model_code(frame):
            key = original(config, "attribute_map").get(key, key)
            current.reads.add((type(config), key, f"{frame.f_code.co_filename}:{frame.f_lineno}"))
        return original(config, key)

    PreTrainedConfig.__getattribute__ = read
    # None of these has a say in names or shapes, and they would take most of the time.
    PreTrainedModel.initialize_weights = lambda _: None
    GenerationConfig.from_model_config = lambda _: None
    torch.nn.Linear.reset_parameters = torch.nn.LayerNorm.reset_parameters = lambda _: None


def trace_builtins_of(module: str) -> None:
    vars(sys.modules[module]).update(int=IntStandIn("int", (), {}), range=traced_range)


class ShapeTracer(TorchFunctionMode):  # type: ignore[misc]
    """Makes tensors without values, and keeps the formulas of each by its storage."""

    FACTORIES = frozenset(["empty", "zeros", "ones", "full", "rand", "randn"])
    FILLERS = frozenset(["uniform_", "normal_", "kaiming_uniform_", "xavier_uniform_", "fill_", "zero_"])

    def __init__(self) -> None:
        super().__init__()
        self.made: dict[int, tuple[Any, list[Formula]]] = {}

    def formulas_of(self, tensor: Any) -> list[Formula]:
        made, formulas = self.made.get(tensor.untyped_storage()._cdata, (None, []))
        return formulas if made is not None and made.shape == tensor.shape else list(tensor.shape)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in self.FILLERS:
            return args[0] if args else kwargs["tensor"]
        formulas: Iterable[Formula] = ()
        if name in self.FACTORIES and args:
            sizes = args[0] if isinstance(args[0], tuple | list) else args
            result, formulas = torch.empty(sizes, dtype=kwargs.get("dtype"), device="meta"), map(formula_of, sizes)
        else:
            result = function(*args, **kwargs)
            if not isinstance(result, torch.Tensor) or not args or result is args[0] or result.is_sparse:
                return result
            if name == "arange" and len(args) < 3:
                formulas = map(formula_of, [args[0] if len(args) == 1 else args[1] - args[0]])
            elif isinstance(args[0], torch.Tensor) and args[0].shape == result.shape:
                formulas = self.formulas_of(args[0])
        listed = list(formulas)
        if listed and all(isinstance(formula, int | str | list) for formula in listed):
            self.made.setdefault(result.untyped_storage()._cdata, (result, listed))
        return result
