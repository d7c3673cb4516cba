"""Any class of transformers, built tiny under a seeded config, and what reshard must do with it."""

import copy
import random
import re
import subprocess
from collections import Counter

import torch
import torch.distributed.checkpoint as dcp
from program import PROGRAM
from safetensors.torch import load_file

# By the words of a key, the first that fits: the sizes to choose from. No default of transformers is among them.
SIZES = [
    ("token_(id|index)|_index$|^pad_", [2]),
    ("vocab|codebook_size", [72, 88]),
    ("per_tok|top_?k|moe_k|n_groups?$|num_groups|expert_group", [1]),
    ("shared_experts?$|dense_(layers|replace)|start_index|res_blocks|multiplier", [1]),
    ("kv_shared|nextn|mtp", [0]),
    ("experts$|expert_num", [6, 12]),
    ("(key_value|kv|key)_heads", [2]),
    ("head_(dim|size)|d_head|dim_head|d_kv|kv_channels|rotary_dim", [12]),
    ("heads?$", [4]),
    ("(moe|expert).*(size|dim)", [10, 14]),
    ("intermediate|ffn|_ff$|dff|inner|mlp_dim|forward", [40, 56]),
    ("rank$|state_(size|dim)|d_state", [6, 10]),
    ("hidden(?!_layers)|embed|embd|emb_|d_model|projection|width|channels|dim$|output_size", [48]),
    ("positions?$|position_embeddings|n_ctx|seq(uence)?_len|context_length", [36, 44]),
    ("image_size", [112]),
]
DEPTH = re.compile(r"(?!.*(dense|shared|nextn|mtp|per_|every|skip|select|feature)).*(layers|_layer|depth|num_blocks)")
NO_FLAG = re.compile("return_dict|output_.*|is_encoder_decoder|use_cache")
MOST_ELEMENTS = 8_000_000


class UnusableError(Exception):
    """transformers itself cannot build, save and load the class so."""


def is_count(value):
    return type(value) is int


def shrunk(settings, dice, flips):
    """`flips` is the share of the flags that get the other value."""
    depth = dice.choice([2, 3])
    depths = {value for key, value in settings.items() if is_count(value) and DEPTH.fullmatch(key)}
    chosen = [(words, dice.choice(sizes)) for words, sizes in SIZES]
    small = {}
    for key, value in settings.items():
        size = next((size for words, size in chosen if re.search(words, key)), None)
        if key in ("per_layer_config", "_name_or_path", "output_attentions"):
            continue
        if isinstance(value, dict) and (key.endswith("config") or "model_type" in value):
            small[key] = shrunk(value, dice, flips)
        elif isinstance(value, bool):
            small[key] = value != (dice.random() < flips and not NO_FLAG.fullmatch(key))
        elif is_count(value) and (DEPTH.fullmatch(key) or size is not None):
            is_depth = DEPTH.fullmatch(key) and not key.endswith("dense_layers")
            small[key] = min(value, depth if is_depth else size)
        elif isinstance(value, list):
            if len(value) in depths and re.search("layer|block|type|pattern|intermediate", key):
                kinds = [item for at, item in enumerate(value) if item not in value[:at]]
                value = (kinds * depth)[: min(depth, len(value))]
            small[key] = [min(item, size) if is_count(item) and size else item for item in value]
        else:
            small[key] = value
    return small


def build(model_class, settings):
    def config():
        return model_class.config_class(**copy.deepcopy(settings))

    with torch.device("meta"):
        outline = model_class(config())
    if sum(tensor.numel() for tensor in [*outline.parameters(), *outline.buffers()]) > MOST_ELEMENTS:
        raise UnusableError("it stays large")
    torch.manual_seed(1)
    model = model_class(config())
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and name not in (model._keys_to_ignore_on_save or ()):
            tensor.normal_()
    return model


def tiny_model(model_class, folder, seed, defaults=None):
    """Saves it in `folder`. Where flags do not go together, fewer are flipped."""
    dice = random.Random(f"{model_class.__name__} {seed}")
    why = None
    for flips in (0.4, 0.2, 0.1, 0) if seed else (0,):
        try:
            model = build(model_class, shrunk(defaults or model_class.config_class().to_dict(), dice, flips))
            model.save_pretrained(folder)
            assert_loads(folder, model)
        except Exception as error:  # Whatever a model's own code raises.
            why = error
        else:
            return model
    raise UnusableError(repr(why))


def assert_equal(found, expected):
    assert found.keys() == expected.keys(), sorted(found.keys() ^ expected.keys())[:4]
    for name, tensor in expected.items():
        assert found[name].dtype == tensor.dtype and torch.equal(found[name], tensor), name


def assert_loads(folder, model):
    loaded, problems = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values()), problems
    assert_equal(loaded.state_dict(), model.state_dict())


def stored(folder):
    return {name: tensor for file in folder.glob("model*.safetensors") for name, tensor in load_file(file).items()}


def save_dcp(state, folder):
    dcp.save({"model": dict(state)}, storage_writer=dcp.FileSystemWriter(folder, sync_files=False), no_dist=True)
    return folder


def load_dcp(folder):
    entries = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    state = {name: torch.empty(entry.size, dtype=entry.properties.dtype) for name, entry in entries.items()}
    dcp.load(state, checkpoint_id=folder, no_dist=True)
    return {name.removeprefix("model."): tensor for name, tensor in state.items()}


def hold_against(model, stock, folder, seed):
    """Both directions, the folder written anew, and a tensor that is missing."""

    def run(*words, status=0):
        result = subprocess.run([PROGRAM, *words, "--no-mpi"], capture_output=True, text=True, timeout=120, check=False)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stderr

    def convert(source, name, *words, status=0):
        return run("convert", source, folder / name, "--no-sync", *words, status=status)

    state = model.state_dict()
    export = "--to", "hf", "--config", stock / "config.json"
    assert "unchecked" not in convert(save_dcp(state, folder / "job"), "export", *export)
    assert_loads(folder / "export", model)
    assert_equal(stored(folder / "export"), stored(stock))
    run("verify", folder / "job", folder / "export")

    convert(stock, "again", "--to", "hf")
    assert_equal(stored(folder / "again"), stored(stock))

    unsaved = model._keys_to_ignore_on_save or ()
    template = {name: one.clone() if name in unsaved else torch.zeros_like(one) for name, one in state.items()}
    convert(stock, "import", "--like", save_dcp(template, folder / "template"))
    assert_equal(load_dcp(folder / "import"), state)

    owners = Counter(tensor.data_ptr() for tensor in state.values())
    optional = [*unsaved, *(model._keys_to_ignore_on_load_missing or ())]
    names = [name for name, _ in model.named_parameters() if owners[state[name].data_ptr()] == 1]
    victim = random.Random(seed).choice([name for name in names if not any(re.search(one, name) for one in optional)])
    lacking = save_dcp({name: tensor for name, tensor in state.items() if name != victim}, folder / "lacking")
    try:
        convert(lacking, "refused", *export, status=3)
    except AssertionError as error:
        raise AssertionError(f"the lack of {victim} goes unnoticed") from error
