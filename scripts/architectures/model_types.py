"""The table's file for one model type: its classes, and what is needed to read its config."""

import copy
import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from typing import Any

from . import configs
from .classes import ClassDescriber, Json
from .formulas import UNKNOWN, Formula, Settings, keys_in, setting
from .saving import ROLES, Saving
from .watching import Observation, sub_configs

BASE = "~"  # It stands for a class's prefix.
# Another model asks these of a config, when this one is a tower of it.
COMMON_KEYS = ("hidden_size", "vocab_size")
LONG_FORMULA = 32

Watched = dict[str, tuple[list[Observation], Saving]]  # By the name of the class.


def formulas_in(entry: Json) -> Iterator[Formula]:
    for block in entry["blocks"]:
        yield from [*block.get("counts", ()), block.get("if")]
        yield from (size for shape in block["shapes"].values() for size in shape or ())
    yield from (tie.get(key) for tie in entry.get("ties", ()) for key in ("if", "cycle"))
    yield from (size for rule in entry.get("packings", ()) for size in rule.get("sizes", {}).values())


def without(settings: Settings, path: str) -> Settings:
    key, _, rest = path.partition(".")
    if rest:
        return settings | {key: without(settings[key], rest)} if isinstance(settings.get(key), dict) else settings
    return {other: value for other, value in settings.items() if other != key}


def built(config_class: Any, settings: Settings) -> Any:
    try:
        return config_class(**copy.deepcopy(settings))
    except Exception:  # Whatever its own checks raise.
        return None


def default_of(config_class: Any, settings: Settings, path: str) -> Any:
    """What an absent key stands for. None is a value like any other, from which a formula may fall back."""
    start, _, key = path.rpartition(".")
    lacking = built(config_class, without(settings, path))
    holder = dict(sub_configs(lacking)).get(start and f"{start}.") if lacking else None
    if holder is None:
        return UNKNOWN
    declared = {one.name: one.default for one in dataclasses.fields(holder)}
    found = json.loads(json.dumps(setting(lacking.to_dict(), path), default=repr))
    if found is None or found == json.loads(json.dumps(declared.get(key), default=repr)):
        return found
    unset = built(config_class, configs.edited(settings, path, None))
    if (
        declared.get(key, UNKNOWN) is None
        and unset is not None
        and setting(unset.to_dict(), path) == setting(lacking.to_dict(), path)
    ):
        return None
    return UNKNOWN


def older_keys_of(config: Any) -> set[str]:
    """Keys of older files, which the class turns into today's."""
    code = inspect.getsource(type(config))
    keys = set(re.findall(r'kwargs\.(?:pop|get)\(\s*"(\w+)"', code)) | set(re.findall(r'"(\w+)" in kwargs', code))
    return {key for key in keys - set(config.to_dict()) if not configs.DULL.fullmatch(key) and "rope" not in key}


def describe_config(config_class: Any, keys: set[str], observations: list[Observation]) -> Json:
    defaults: Settings = {}
    aliases: dict[str, str] = {}
    older: set[str] = set()
    for path in sorted(keys):
        start = path.rpartition(".")[0]
        settings = next((one.settings for one in observations if not start or setting(one.settings, start)), {})
        defaults[path] = default_of(config_class, settings, path)
        holder = dict(sub_configs(built(config_class, settings) or config_class)).get(start and f"{start}.")
        if holder is not None and not isinstance(holder, type):
            prefix = start and f"{start}."
            aliases |= {
                prefix + old: path for old, new in holder.attribute_map.items() if prefix + new == path and old != new
            }
            older |= {prefix + key for key in older_keys_of(holder)}
        if path == "id2label":
            older.add("num_labels")
    flat = built(config_class, {"num_hidden_layers": 3}) if "text_config" in config_class.sub_configs else None
    is_flat = getattr(getattr(flat, "text_config", None), "num_hidden_layers", None) == 3
    return {
        "defaults": {
            path: value for path, value in defaults.items() if value is not UNKNOWN and not isinstance(value, dict)
        },
        "aliases": aliases,
        "older_keys": sorted(older - aliases.keys()),
        "may_be_flat": is_flat and "text_config",
    }


def shorten_names(entry: Json) -> None:
    """Writes the class's prefix as BASE, also where the class is the base model and so lacks it."""
    prefix = entry.get("prefix", "")
    is_base = not prefix or not any(name.startswith(prefix) for block in entry["blocks"] for name in block["shapes"])

    def short(name: str) -> str:
        return BASE + name if is_base else BASE + name.removeprefix(prefix) if name.startswith(prefix) else name

    if is_base:
        entry["is_base"] = True
    for block in entry["blocks"]:
        block["shapes"] = {short(name): shape for name, shape in block["shapes"].items()}
    for rule in entry.get("packings", ()):
        rule |= {key: [*map(short, rule[key])] for key in ("match", "to")}


def describe_type(model_type: str, config_class: Any, watched: Watched) -> Json:
    memory: dict[str, list[Formula]] = {}
    entries = {name: ClassDescriber(*seen, memory).describe() for name, seen in watched.items()}
    entries = {name: entry for name, entry in entries.items() if "blocks" in entry}
    observations = [one for seen, _ in watched.values() for one in seen]
    keys = {key for entry in entries.values() for formula in formulas_in(entry) for key in keys_in(formula)}
    keys |= {config_class.attribute_map.get(key, key) for key in COMMON_KEYS} & observations[0].settings.keys()

    sizes: dict[str, int] = {}
    shared: dict[str, dict[str, int]] = {"blocks": {}, "packings": {}}

    def named(size: Formula) -> Formula:
        text = json.dumps(size)
        return f"${sizes.setdefault(text, len(sizes))}" if isinstance(size, list) and len(text) > LONG_FORMULA else size

    for entry in entries.values():
        shorten_names(entry)
        for block in entry["blocks"]:
            block["shapes"] = {name: shape and [*map(named, shape)] for name, shape in block["shapes"].items()}
        for key, known in shared.items():
            if key in entry:
                entry[key] = [known.setdefault(json.dumps(one), len(known)) for one in entry[key]]
    roles = {role: names.get(model_type) for role, names in ROLES.items()}
    table = describe_config(config_class, keys, observations) | {
        "roles": {role: name for role, name in roles.items() if name in entries},
        "classes": entries,
        "sizes": [json.loads(text) for text in sizes],
        **{key: [json.loads(text) for text in known] for key, known in shared.items()},
    }
    return {key: value for key, value in table.items() if value}


def text_of(value: Any, depth: int = 0) -> str:
    """JSON with a line for each class, size and tensor, so that a change reads well."""
    has_lines = depth < 2 or (isinstance(value, dict) and "shapes" in value)
    if isinstance(value, dict) and "shapes" in value:
        head = json.dumps({**value, "shapes": {}}, separators=(",", ":")).removesuffix("}}")
        lines = [json.dumps(dict([item]), separators=(",", ":"))[1:-1] for item in value["shapes"].items()]
        return head + "\n " + ",\n ".join(lines) + "}}"
    if has_lines and isinstance(value, dict) and any(isinstance(one, dict) for one in value.values()):
        return "{\n" + ",\n".join(f"{json.dumps(key)}:{text_of(one, depth + 1)}" for key, one in value.items()) + "}"
    if has_lines and isinstance(value, list) and any(isinstance(one, dict | list) for one in value):
        return "[\n" + ",\n".join(text_of(one, depth + 1) for one in value) + "]"
    return json.dumps(value, separators=(",", ":"))
