"""Builds a class without values under many configs, and keeps what its state dict was under each."""

import contextlib
import copy
import inspect
import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedConfig
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from . import configs, saving, tracing
from .configs import Edit
from .formulas import Formula, Settings, keys_in, setting

MOST_MODULES = 20_000
TENSORS_FOR_PAIRS = 12_000  # For one class, pairs of edits are tried until so many have been built.
ARGUMENTS = "_arguments"  # Under this key, the settings have arguments of the model's class.


@dataclass
class Observation:
    settings: Settings
    shapes: dict[str, tuple[int, ...]]
    formulas: dict[str, list[Formula]]
    ties: dict[str, str]  # From a name that is not saved to the one that is.
    trace: tracing.Trace
    read_keys: set[tuple[str, str]]  # Each with a line of code.
    model: Any
    computed_bytes: int
    parts: set[str]  # The paths of its sub-configs, each with a dot.
    parent: "Observation | None" = None
    edited_key: str = ""  # Set if it differs from its parent in that alone.

    def kinds(self) -> set[str]:
        return {re.sub(r"\.\d+\.", "..", name) for name in self.shapes}

    def has_names_of(self, other: "Observation") -> bool:
        """And its formulas."""
        return (self.ties, self.formulas) == (other.ties, other.formulas)

    def is_like(self, other: "Observation") -> bool:
        return self.shapes == other.shapes and self.has_names_of(other)


def is_mere_size(key: str, observation: Observation) -> bool:
    value = setting(observation.settings, key)
    return type(value) in (int, float) and value > 0 and not configs.DEPTH.fullmatch(key.rpartition(".")[2])


def sub_configs(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield prefix, config
    for key, value in vars(config).items():
        if isinstance(value, PreTrainedConfig):
            yield from sub_configs(value, f"{prefix}{key}.")


def ties_in(model: Any, state: dict[str, Any]) -> dict[str, str]:
    if len({id(tensor) for tensor in state.values()}) == len(state):
        return {}
    saved = {id(tensor): name for name, tensor in remove_tied_weights_from_state_dict(dict(state), model).items()}
    return {name: saved[id(tensor)] for name, tensor in state.items() if saved[id(tensor)] != name}


@contextlib.contextmanager
def bounded() -> Iterator[None]:
    """An edit may ask for a model that would take minutes to build."""
    count = iter(range(MOST_MODULES))

    def hook(*_: object) -> None:
        if next(count, None) is None:
            raise ValueError("too many modules")

    with torch.nn.modules.module.register_module_module_registration_hook(hook):
        yield


def observe(model_class: Any, settings: Settings, is_quick: bool) -> Observation:
    """It is quicker to compute small buffers than to imitate that on the `meta` device, but not all models allow it."""
    trace = tracing.start_trace()
    config = model_class.config_class(
        **tracing.traced({key: settings[key] for key in settings if key != ARGUMENTS}, "")
    )
    with contextlib.nullcontext() if is_quick else torch.device("meta"), tracing.ShapeTracer() as tracer, bounded():
        model = model_class(config, **settings.get(ARGUMENTS, {}))
    tracing.start_trace()
    state = {name: one for name, one in model.state_dict(keep_vars=True).items() if isinstance(one, torch.Tensor)}
    keys = {
        (prefix + key, line)
        for prefix, part in sub_configs(config)
        for kind, key, line in trace.reads
        if kind is type(part) and not configs.DULL.fullmatch(key) and not callable(getattr(kind, key, None))
    }
    shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
    formulas = {name: tracer.formulas_of(tensor) for name, tensor in state.items()}
    computed = sum(tensor.nbytes for tensor in [*model.buffers(), *state.values()] if not tensor.is_meta)
    return Observation(
        settings, shapes, formulas, ties_in(model, state), trace, keys, model, computed, set(dict(sub_configs(config)))
    )


@dataclass
class Experience:
    """What the classes of one model type have shown, so that the next need not try it all again."""

    lines: set[tuple[str, str]] = field(default_factory=set)
    idle_edits: set[str] = field(default_factory=set)
    busy_edits: set[str] = field(default_factory=set)  # They did something to one class, whatever they did to others.


class Explorer:
    """Edits each key that the code reads. Where that brings new tensors, it goes on from there."""

    def __init__(self, model_class: Any, experience: Experience) -> None:
        self.model_class, self.experience = model_class, experience
        self.seen: list[Observation] = []
        self.lines: set[tuple[str, str]] = set()
        self.kinds: set[str] = set()
        self.size_edits: list[Edit] = []
        self.other_edits: list[Edit] = []
        self.single_edits: list[tuple[Edit, Observation]] = []  # Those of the first config, with their results.
        self.random = random.Random(0)
        self.is_quick = True
        self.saving = saving.Saving()

    def attempt(self, settings: Settings) -> Observation | None:
        try:
            observation = observe(self.model_class, settings, self.is_quick)
        except Exception:  # Whatever a model's own code raises for a config that makes no sense.
            return None
        self.saving.watch(observation.model, observation.shapes)
        observation.model = None
        return observation

    def explore(self) -> list[Observation]:
        try:
            defaults = configs.default_settings(self.model_class.config_class)
        except Exception:
            return []
        whole = self.attempt(defaults)
        if whole is None or whole.computed_bytes > 2**20:
            self.is_quick = False
            whole = self.attempt(defaults)
        if whole is None:
            return []
        start = self.with_few_layers(whole)
        self.seen = [start, whole]
        self.kinds = start.kinds()
        queue = [(start, 0)]
        for parent, depth in queue:
            for child in self.edits_of(parent, depth == 0):
                self.seen.append(child)
                if child.kinds() - self.kinds and depth < 3:
                    queue.append((child, depth + 1))
                self.kinds |= child.kinds()
        self.seen += self.pairs_of_edits(start, [parent for parent, depth in queue if depth])
        for parent, depth in queue:
            self.combine(parent, self.size_edits, 1 if depth else 4, 1 if depth else 0.5)
        if len(self.other_edits) > 1:
            self.combine(start, self.other_edits, min(len(self.other_edits) - 1, 16), 0.35)
        for name, parameter in inspect.signature(self.model_class.__init__).parameters.items():
            if isinstance(parameter.default, bool):
                self.seen += filter(None, [self.attempt(start.settings | {ARGUMENTS: {name: not parameter.default}})])
        self.experience.lines |= self.lines
        return self.seen

    def with_few_layers(self, whole: Observation) -> Observation:
        edits = list(configs.edits_to_few_layers(whole.settings))
        if small := self.attempt(configs.edited_by_all(whole.settings, edits)):
            return small
        small = whole
        for edit in edits:
            small = self.attempt(configs.edited(small.settings, *edit)) or small
        return small

    def edits_of(self, parent: Observation, takes_all: bool) -> Iterator[Observation]:
        new_lines = parent.read_keys - self.lines
        self.lines |= new_lines
        untried = {key for key, _ in new_lines - self.experience.lines}
        keys = {key for key, _ in new_lines} | (set(configs.paths_in(parent.settings)) if takes_all else set())
        if "num_labels" in keys:
            keys = keys - {"num_labels"} | {"id2label"}
            untried.add("id2label")
        untried |= {key for key in keys if "tie" in key}  # transformers reads these outside the models' code.
        sizes = [key for key in sorted(keys) if is_mere_size(key, parent)]
        doubled: set[str] = set()
        yield from self.double_together(parent, sizes, doubled)
        for key in sorted(keys):
            for values in self.values_for(key, parent)[key in doubled :]:
                for value in values:
                    label = f"{parent.edited_key} {key} {value!r}"
                    is_known = key not in untried and label not in self.experience.busy_edits
                    if is_known and label in self.experience.idle_edits:
                        break
                    if is_known and label + " fails" in self.experience.idle_edits:
                        continue
                    child = self.try_edit(parent, key, value)
                    if child is None:
                        self.experience.idle_edits.add(label + " fails")
                        continue
                    if takes_all:
                        self.single_edits.append(((key, value), child))
                    if child.is_like(parent):
                        self.experience.idle_edits.add(label)
                    else:
                        self.experience.busy_edits.add(label)
                        (self.size_edits if child.has_names_of(parent) else self.other_edits).append((key, value))
                    yield child
                    break
        if takes_all:
            yield from self.flips_with_help(parent, sorted(keys))

    def flips_with_help(self, start: Observation, keys: list[str]) -> Iterator[Observation]:
        """A flag may need another, as cross-attention needs a decoder."""
        flags = [key for key in keys if isinstance(setting(start.settings, key), bool)]

        def is_flipped(key: str) -> bool:
            return f" {key} {not setting(start.settings, key)} fails" not in self.experience.idle_edits

        for key in (key for key in flags if not is_flipped(key)):
            for other in filter(is_flipped, flags):
                label = f"{key} with {other} fails"
                if label in self.experience.idle_edits or key.rpartition(".")[0] != other.rpartition(".")[0]:
                    continue
                helper = self.try_edit(start, other, not setting(start.settings, other))
                child = helper and self.try_edit(helper, key, not setting(start.settings, key))
                if helper and child:
                    yield from (helper, child)
                    break
                self.experience.idle_edits.add(label)

    def pairs_of_edits(self, start: Observation, parents: list[Observation]) -> Iterator[Observation]:
        """Tensors that one edit brings may depend on what another changes. If they do not, no other class tries it."""
        singles = [
            (edit, one)
            for edit, one in self.single_edits
            if one.shapes.keys() != start.shapes.keys() or (edit[1] is not None and not one.has_names_of(start))
        ]
        pairs = [(parent, *single) for parent in parents for single in singles if single[0][0] != parent.edited_key]
        for parent, (key, value), alone in self.random.sample(
            pairs, min(len(pairs), TENSORS_FOR_PAIRS // (len(start.shapes) + 60))
        ):
            label = f"{parent.edited_key} {setting(parent.settings, parent.edited_key)!r} and {key} {value!r}"
            if label in self.experience.idle_edits:
                continue
            child = self.try_edit(parent, key, value)
            changes = [
                {name for name in a.formulas.keys() | b.formulas.keys() if a.formulas.get(name) != b.formulas.get(name)}
                for a, b in ((start, alone), (parent, child or parent))
            ]
            if child is None or changes[0] == changes[1]:
                self.experience.idle_edits.add(label)
            if child is not None:
                yield child

    def double_together(self, parent: Observation, keys: list[str], doubled: set[str]) -> Iterator[Observation]:
        """One build then stands for many. A group is halved if it fails, or if more than sizes change."""
        if len(keys) < 2:
            return
        edits = [(key, 2 * setting(parent.settings, key)) for key in keys]
        child = self.attempt(configs.edited_by_all(parent.settings, edits))
        if child is not None and child.has_names_of(parent):
            doubled.update(keys)
            self.size_edits += edits
            yield child
        else:
            for half in (keys[::2], keys[1::2]):
                yield from self.double_together(parent, half, doubled)

    def try_edit(self, parent: Observation, key: str, value: Any) -> Observation | None:
        settings = configs.edited(parent.settings, key, value)
        if value == {}:  # A part that the model may lack. It gets its defaults, so that their keys are known.
            try:
                value = setting(self.model_class.config_class(**copy.deepcopy(settings)).to_dict(), key)
            except Exception:
                return None
            if not value or not isinstance(value, dict):
                return None
            value = configs.edited_by_all(value, list(configs.edits_to_few_layers(value)))
            settings = configs.edited(parent.settings, key, value)
        child = self.attempt(settings)
        if child is not None and value is None and f"{key}." in child.parts:
            return None  # It is the part with all its defaults, whose sizes the table leaves unknown.
        if child is not None:
            child.parent, child.edited_key = parent, key
        return child

    def values_for(self, key: str, parent: Observation) -> list[list[Any]]:
        """Beside the usual ones, those that would take the code's other branches."""
        old = setting(parent.settings, key)
        more: list[Any] = []
        for text in sorted(text for path, text in parent.trace.texts if path == key):
            more += [[text] * len(old), [text, *old[1:]]] if isinstance(old, list) else [text]
        for formula, left, right in parent.trace.branches:
            if key not in keys_in(formula) or isinstance(old, list):
                continue
            for side, other in ((formula[1], right), (formula[2], left)):
                if side == key:
                    more += [other, other + 1]
                elif key in keys_in(side) and configs.is_count(old):
                    more += [1, 2, 3]
        if isinstance(old, float):
            more = [float(value) for value in more]
        choices = [*configs.other_values(key, old), *([value] for value in more)]
        unlike = {json.dumps(values): values for values in choices if json.dumps(values) != json.dumps([old])}
        return list(unlike.values())[:16]

    def combine(self, parent: Observation, edits: list[Edit], times: int, share: float) -> None:
        """Several edits at once show what depends on more than one key."""
        for _ in range(times if edits else 0):
            for narrowing in (1, 0.5, 0.25):
                chosen = [edit for edit in edits if self.random.random() < share * narrowing]
                self.random.shuffle(chosen)
                if child := self.attempt(configs.edited_by_all(parent.settings, chosen)):
                    self.seen.append(child)
                    break
