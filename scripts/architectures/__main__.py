"""Writes the table of transformers' architectures, with a file for each model type."""

import argparse
import gc
import json
import logging
import multiprocessing
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

from . import tracing
from .model_types import Watched, describe_type, text_of
from .watching import Experience, Explorer


def classes_by_type() -> dict[str, list[Any]]:
    """The public models that can be imported."""
    found: dict[str, list[Any]] = {}
    for name, module in sorted(transformers._class_to_module.items()):
        if not module.startswith("models.") or ".modeling_" not in module or "pretrained" in name.lower():
            continue
        try:
            one = getattr(transformers, name)
        except (ImportError, AttributeError):
            continue
        if transformers.PreTrainedModel in getattr(one, "__mro__", ()) and one.config_class:
            found.setdefault(one.config_class.model_type, []).append(one)
    return {model_type: classes for model_type, classes in sorted(found.items()) if model_type}


def watch(classes: list[Any]) -> Watched:
    watched: Watched = {}
    experience = Experience()
    for one in sorted(classes, key=lambda one: (len(one.__name__), one.__name__)):
        explorer = Explorer(one, experience)
        if observations := explorer.explore():
            watched[one.__name__] = observations, explorer.saving
    return watched


def write_type(job: tuple[str, list[Any], Path]) -> list[str]:
    """Returns the classes that cannot be built. Of config classes with one type, that of the registry counts."""
    model_type, everyone, folder = job
    classes = [one for one in everyone if one.config_class.__name__ == CONFIG_MAPPING_NAMES.get(model_type)]
    classes = classes or [one for one in everyone if one.config_class is everyone[0].config_class]
    watched = watch(classes)
    table = describe_type(model_type, classes[0].config_class, watched) if watched else {}
    lacking = [one.__name__ for one in everyone if one.__name__ not in table.get("classes", ())]
    if "classes" in table:
        (folder / f"{model_type}.json").write_text(text_of(table | ({"not_built": lacking} if lacking else {})) + "\n")
        for other, config_name in CONFIG_MAPPING_NAMES.items():
            if other != model_type and config_name == classes[0].config_class.__name__:
                (folder / f"{other}.json").write_text(json.dumps({"same_as": model_type}) + "\n")
    return lacking


def prepare() -> dict[str, list[Any]]:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    types = classes_by_type()
    tracing.install()
    for module in [name for name in sys.modules if name.startswith("transformers.models.") and ".modeling_" in name]:
        tracing.trace_builtins_of(module)
    gc.freeze()
    gc.set_threshold(100_000)
    return types


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/make-architectures", description=__doc__)
    parser.add_argument("model_types", nargs="*", metavar="MODEL_TYPE", help="by default, all")
    parser.add_argument("--into", type=Path, default=Path("src/family/architectures"), metavar="FOLDER")
    arguments = parser.parse_args()
    types = prepare()
    if unknown := set(arguments.model_types) - types.keys():
        parser.error(f"transformers {transformers.__version__} has no model type {', '.join(sorted(unknown))}")
    arguments.into.mkdir(exist_ok=True)
    if not arguments.model_types:
        for old in arguments.into.glob("*.json"):
            old.unlink()
    jobs = [(name, types[name], arguments.into) for name in arguments.model_types or types]
    # A process for each type, so that what one leaves behind in transformers cannot change another.
    with multiprocessing.get_context("fork").Pool(os.cpu_count(), maxtasksperchild=1) as pool:
        lacking = sorted(name for names in pool.imap_unordered(write_type, jobs) for name in names)
    if not arguments.model_types:
        about = {"transformers": transformers.__version__, "not_built": lacking}
        (arguments.into / "_about.json").write_text(json.dumps(about, indent=0) + "\n")


if __name__ == "__main__":
    main()
