"""The configs under which a class is built: its own with few layers, and edits of that."""

import copy
import re
from collections.abc import Iterator
from typing import Any, TypeGuard

from .formulas import Settings, setting

Edit = tuple[str, Any]  # The path of a key, and its new value.

DEPTH = re.compile(
    r"(?!.*(dense|shared|nextn|mtp|per_|every|skip|feature|select|extract)).*(layers|_layer|depth|_blocks)"
)
EXPERTS = re.compile(r"(?!.*(shared|zero)).*(_experts|expert_num)")
PER_LAYER = re.compile("layer|block|type|pattern|intermediate_size|heads|limit")
# No tensor depends on these.
DULL = re.compile(
    r"_(?!remove).*|.*(dropout|drop|_eps|epsilon|token_ids?|token_index|initializer_\w+|_std|theta|loss\w*|drop_path\w*)"
    r"|model_type|architectures|transformers_version|dtype|return_dict|output_(attentions|hidden_states|router_logits)"
    r"|use_cache|problem_type|chunk_size_feed_forward|label2id|per_layer_config|sub_configs|attribute_map"
)

# Where a config class's own defaults do not make a model, by model type.
TOWER = {"model_type": "bert"}
DECODER = TOWER | {"is_decoder": True, "add_cross_attention": True}
INDEXER = {f"indexer_{key}": 2 for key in ("n_heads", "budget", "compress_ratio")}
INDEXER |= {"indexer_kv_heads": 1, "indexer_head_dim": 256}
ROTARY = {"rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 10000.0}}}
EXPERTS_OF_GEMMA = {"num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 64}
TWO_LAYERS = {"num_hidden_layers": 2, "mlp_layer_types": ["dense", "sparse"]}
MUSIC = {"text_encoder": {"model_type": "t5"}, "audio_encoder": {"model_type": "encodec"}, "decoder": {}}
REPAIRS: dict[str, Settings] = {
    "autoformer": {"prediction_length": 4},
    "aya_vision": {"vision_config": {"model_type": "siglip_vision_model", "vision_use_head": False}},
    "bamba": {"attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 3}},
    "cohere_compass": {"text_config": ROTARY},
    "cohere_compass_text": ROTARY,
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 10000.0, "clip_qkv": 8}},
    "deepseek_ocr2": {"text_config": TWO_LAYERS},
    "deepseek_ocr2_text": TWO_LAYERS,
    "diffusion_gemma": {"text_config": EXPERTS_OF_GEMMA},
    "diffusion_gemma_text": EXPERTS_OF_GEMMA,
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "emu3": {"vocabulary_map": {"<image>": 3, "<|extra_200|>": 4}},
    "encoder-decoder": {"encoder": TOWER, "decoder": DECODER},
    "esm": {"vocab_size": 33, "pad_token_id": 1},
    "granite4_vision": {
        "text_config": {"model_type": "granite4_vision_text"},
        "deepstack_layer_map": [[-1, 0]],
        "downsample_rate": "4/8",
    },
    "granitemoehybrid": {"num_hidden_layers": 2, "layer_types": ["mamba", "attention"]},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 8},
    "hunyuan_vl": {"text_config": {"head_dim": 128}},
    "hunyuan_vl_text": {"head_dim": 128},
    "idefics3": {"text_config": {"model_type": "llama"}},
    "informer": {"prediction_length": 4},
    "lfm2_moe": {"num_hidden_layers": 4, "layer_types": ["conv", "full_attention"] * 2},
    "ministral": {"head_dim": 128},
    "moonshine_streaming": {"num_key_value_heads": 8},
    "musicgen": MUSIC,
    "musicgen_melody": MUSIC,
    "nemotron": {"num_key_value_heads": 8},
    "smolvlm": {"text_config": {"model_type": "llama"}},
    "qwen4_exp": {"text_config": INDEXER},
    "qwen4_exp_text": INDEXER,
    "reformer": {"is_decoder": True},
    "speech-encoder-decoder": {"encoder": {"model_type": "wav2vec2"}, "decoder": DECODER},
    "videomae": {"image_size": 32, "num_frames": 2},  # It computes a table of all its positions in Python.
    "vision-encoder-decoder": {"encoder": {"model_type": "vit"}, "decoder": DECODER},
    "vision-text-dual-encoder": {"vision_config": {"model_type": "vit"}, "text_config": TOWER},
    "wav2vec2-bert": {"vocab_size": 32},
    "wav2vec2-conformer": {"vocab_size": 32},
}


def is_count(value: object) -> TypeGuard[int]:
    return type(value) is int


def default_settings(config_class: Any) -> Settings:
    return without_state(config_class(**copy.deepcopy(REPAIRS.get(config_class.model_type, {}))).to_dict())


def without_state(settings: Settings) -> Settings:
    """Some configs refuse these keys of their own."""
    kept = {key: value for key, value in settings.items() if key not in ("_name_or_path", "output_attentions")}
    return {key: without_state(value) if isinstance(value, dict) else value for key, value in kept.items()}


def paths_in(settings: Settings, prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if not isinstance(key, str) or "." in key or DULL.fullmatch(key):
            continue
        yield prefix + key
        if isinstance(value, dict) and key != "id2label" and len(value) < 200:
            yield from paths_in(value, f"{prefix}{key}.")


def resized(items: list[Any], length: int) -> list[Any]:
    """Each kind of entry stays, as far as there is room."""
    firsts = [index for index, item in enumerate(items) if item not in items[:index]]
    chosen = sorted([*firsts, *(index for index in range(len(items)) if index not in firsts)][:length])
    return [items[chosen[index % len(chosen)]] for index in range(length)]


def edited(settings: Settings, path: str, value: Any) -> Settings:
    """Lists with an entry for each layer follow the number of layers."""
    key, _, rest = path.partition(".")
    if rest:
        return settings | {key: edited(settings.get(key) or {}, rest, value)}
    result, old = settings | {key: value}, settings.get(key)
    if is_count(old) and is_count(value) and value > 0 and DEPTH.fullmatch(key):
        for other, items in settings.items():
            if isinstance(items, list) and len(items) == old > 0 and PER_LAYER.search(other):
                result[other] = resized(items, value)
        result.pop("per_layer_config", None)
    return result


def edited_by_all(settings: Settings, edits: list[Edit]) -> Settings:
    for edit in edits:
        settings = edited(settings, *edit)
    return settings


def edits_to_few_layers(settings: Settings) -> Iterator[Edit]:
    for path in paths_in(settings):
        key, value = path.rpartition(".")[2], setting(settings, path)
        if is_count(value) and value > 4 and DEPTH.fullmatch(key):
            yield path, 4
        elif is_count(value) and value > 8 and EXPERTS.fullmatch(key):
            yield path, 8
        elif isinstance(value, list) and re.search("depths|num_block|layers$", key) and all(map(is_count, value)):
            yield path, [min(item, 2) for item in value]


def other_values(path: str, value: Any) -> list[list[Any]]:
    """Values to try for a key. Of each inner list, the first that makes a model counts."""
    if path == "id2label":
        return [[{0: "a", 1: "b", 2: "c"}]]
    if isinstance(value, bool):
        return [[not value], [None]]
    if is_count(value):
        return [[2 * value, value + 1, value // 2, 4 * value] if value > 0 else [1, 2, 16], [None]]
    if isinstance(value, float):
        return [[2 * value or 0.5, value / 2]]
    if isinstance(value, dict):
        return [[None]]
    if isinstance(value, list):
        return [[None], *([one] for one in other_lists(value))]
    return [[True], [False], [48, 2, 1, 64, 128], [[1]], [{}]] if value is None else [[None]]


def other_lists(items: list[Any]) -> Iterator[list[Any]]:
    yield from (items[::-1], [*items, *items[-1:]], items[:-1], items[:1] * len(items))
    if all(map(is_count, items)):
        yield from ([2 * item for item in items], [(i + 2) * item for i, item in enumerate(items)], [1], [0, 2])
    elif all(isinstance(item, bool) for item in items):
        yield [not item for item in items]
