"""What transformers does with a model's tensors when it saves and loads them."""

import re
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AutoConfig, PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    PrefixChange,
    WeightConverter,
    WeightRenaming,
    build_glob_alternation,
    rename_source_key,
    revert_weight_conversion,
)
from transformers.models.auto import modeling_auto

ROLES = {
    "base": modeling_auto.MODEL_MAPPING_NAMES,
    "causal": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "seq2seq": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "backbone": modeling_auto.MODEL_FOR_BACKBONE_MAPPING_NAMES,
}
SPELLINGS = ("saved", "older", "older_saved")
STACKED = "#"  # It stands for the number of an element of a stack.


@dataclass
class Packing:
    """Tensors in memory that are other tensors on disk."""

    names: list[str]
    saved: list[str]
    rule: dict[str, Any]  # What the table says of it, beside the names.


def key_of(model: Any, part: str | None, key: str) -> str:
    """The path of a key that an operation reads."""
    part = part if hasattr(model.config, part or "") else None
    holder = getattr(model.config, part) if part else model.config
    return f"{part}." * bool(part) + str(holder.attribute_map.get(key, key))


def rule_for(model: Any, converter: Any, names: list[str], rank: int) -> dict[str, Any]:
    """From memory to disk, for the operations that lead the other way."""
    operations = converter.operations
    axes = [getattr(operation, "dim", 0) % rank for operation in operations]
    unstack = {"unstack": {"hole": "expert"}}
    match [type(operation).__name__ for operation in operations]:
        case ["MergeModulelist"] if axes == [0]:
            return {"steps": [unstack]}
        case ["MergeModulelist", "Concatenate"] if axes[0] == 0:
            return {"steps": [unstack, {"split": {"axis": axes[1] - 1}}]}
        case ["Concatenate"] if not operations[0].num_shards_attribute:
            return {"steps": [{"split": {"axis": axes[0]}}]}
        case ["Concatenate"] if (axes, rank) == ([0], 2):
            parts = key_of(model, "text_config", operations[0].num_shards_attribute)
            cut = {"reshape": {"from": [-1, "width"], "to": ["parts", -1, "width"]}}
            return {"steps": [cut, unstack], "sizes": {"parts": parts}}
        case ["Chunk"]:
            return {"steps": [{"concatenate": {"axis": axes[0]}}]}
        case ["Chunk", "PermuteForRope"]:
            heads = key_of(model, operations[1].subconfig_key, "num_attention_heads")
            turned = [at for at, name in enumerate(names) if any(w in name for w in operations[1].permute_layer_names)]
            return {"steps": [{"concatenate": {"axis": axes[0]}}], "rotary": turned, "sizes": {"heads": heads}}
        case ["Transpose"]:
            order, swap = list(range(rank)), operations[0]
            order[swap.dim0], order[swap.dim1] = order[swap.dim1], order[swap.dim0]
            return {"steps": [{"permute": {"axes": order}}]}
        case others:
            return {"unsupported": " and ".join(others)}


@dataclass
class Saving:
    prefix: str = ""
    spellings: dict[str, list[str]] = field(default_factory=dict)  # Each name in each of SPELLINGS.
    packings: list[Packing] = field(default_factory=list)
    marks: dict[str, set[str]] = field(default_factory=dict)
    ignored: set[str] = field(default_factory=set)  # Regular expressions.
    towers: dict[str, dict[str, str]] = field(default_factory=dict)  # By the start of their names.

    def watch(self, model: Any, shapes: dict[str, tuple[int, ...]]) -> None:
        new = {name: shape for name, shape in shapes.items() if name not in self.spellings}
        if not new:
            return
        self.prefix = f"{model.base_model_prefix}." if model.base_model_prefix else ""
        self.ignored |= set(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ())
        transforms = get_model_conversion_mapping(model, add_legacy=False)[::-1]
        self.watch_names(transforms, list(new))
        self.watch_marks(model, list(new))
        self.watch_towers(model)
        self.watch_packings(model, [one for one in transforms if isinstance(one, WeightConverter)], new)

    def watch_names(self, transforms: list[Any], names: list[str]) -> None:
        renamings = [one for one in transforms if isinstance(one, WeightRenaming)]
        older = [one for one in renamings if isinstance(one, PrefixChange)]
        chains = [[one for one in renamings if one not in older], older, renamings]
        inverses = [[one.reverse_transform() for one in chain] for chain in chains]
        for name in sorted(names):
            self.spellings[name] = [rename_source_key(name, chain, [], reverse=True)[0] for chain in inverses]

    def watch_marks(self, model: Any, names: list[str]) -> None:
        def listed(attribute: str) -> list[str]:
            return sorted(getattr(model, attribute, None) or ())

        searches = {"optional": [re.compile(one) for one in listed("_keys_to_ignore_on_load_missing")]}
        for mark, attribute in (("float32", "_strict"), ("no_float16", "")):
            if globs := listed("_keep_in_fp32_modules" + attribute):
                searches[mark] = [build_glob_alternation(globs)[0]]
        for name in names:
            marks = {mark for mark, patterns in searches.items() if any(one.search(name) for one in patterns)}
            if name in listed("_keys_to_ignore_on_save"):
                marks |= {"not_saved", "optional"}
            self.marks[name] = marks

    def watch_towers(self, model: Any) -> None:
        """Parts whose class the config chooses."""
        for key in (key for key, kind in model.config.sub_configs.items() if kind is AutoConfig):
            config, inside = getattr(model.config, key, None), "?"
            for path, module in model.named_modules():
                if not path or path.startswith(inside) or not isinstance(module, PreTrainedModel):
                    continue
                if module.config is config:
                    inside, name = f"{path}.", type(module).__name__
                    roles = [role for role, names in ROLES.items() if names.get(config.model_type) == name]
                    tower = {"config": key, "type": config.model_type, "role": roles[0] if roles else "other"}
                    self.towers.setdefault(inside, tower)

    def watch_packings(self, model: Any, converters: list[Any], shapes: dict[str, tuple[int, ...]]) -> None:
        inverses = [converter.reverse_transform() for converter in converters]
        groups: dict[tuple[int, str], list[tuple[int, str]]] = {}
        for name in shapes:
            for index, inverse in enumerate(inverses):
                first_saved, pattern = inverse.rename_source_key(name)
                if pattern is not None:
                    groups.setdefault((index, first_saved), []).append((inverse.source_patterns.index(pattern), name))
                    break
        for (index, _), members in groups.items():
            names = [name for _, name in sorted(members)]
            if len(names) != len(inverses[index].source_patterns):
                continue  # A pattern that is meant for other tensors. They load under their own names.
            rule = rule_for(model, converters[index], names, len(shapes[names[0]]))
            saved = [] if "unsupported" in rule else saved_names(model, {name: shapes[name] for name in names}, rule)
            self.packings.append(Packing(names, saved, rule))


def saved_names(model: Any, shapes: dict[str, tuple[int, ...]], rule: dict[str, Any]) -> list[str]:
    """Marks the rule if transformers would load such tensors, but does not save them so."""
    kinds = [kind for step in rule["steps"] for kind in step]
    if kinds[0] == "unstack":
        shapes = {name: (2, *shape[1:]) for name, shape in shapes.items()}
    tensors = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    saved = revert_weight_conversion(model, tensors)
    if kinds == ["permute"] and all(any(one is other for other in tensors.values()) for one in saved.values()):
        rule["only_loaded"] = True
    names = list(saved)
    if kinds[0] == "reshape":
        return [with_stacked(*names[:2])]
    return [with_stacked(*names[at : at + 2]) for at in range(0, len(names), 2)] if "unstack" in kinds else names


def with_stacked(first: str, second: str) -> str:
    return "".join(a if a == b else STACKED for a, b in zip(first, second, strict=True))
