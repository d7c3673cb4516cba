"""For each family that one of Megatron's own models can be, the arguments that make it so."""

from training import LLAMA

EXPERTS = "--num-experts 4 --moe-ffn-hidden-size 6 --moe-token-dispatcher-type alltoall"
SHARED = f"{EXPERTS} --moe-shared-expert-intermediate-size 12"
SIGMOID = f"""{SHARED} --moe-layer-freq [0,1] --moe-router-score-function sigmoid --moe-router-enable-expert-bias
    --moe-router-topk-scaling-factor 2.5 --moe-router-dtype fp32"""
LATENT = """--swiglu --disable-bias-linear --multi-latent-attention --qk-layernorm --kv-lora-rank 6 --qk-head-dim 2
    --q-lora-rank 4 --qk-pos-emb-head-dim 8 --v-head-dim 4 --norm-epsilon 1e-6"""
YARN = "--rotary-scaling-factor 4 --original-max-position-embeddings 64 --mscale 1.0 --mscale-all-dim 0.7"
DEEPSEEK_V3 = f"{LATENT} {SIGMOID} --mtp-num-layers 1"
GPT_OSS = f"""{EXPERTS} --group-query-attention --num-query-groups 2 --quick-geglu --glu-linear-offset 1
    --activation-func-clamp-value 7 --softmax-type learnable --window-size 2,0 --window-attn-skip-freq 2
    --no-bias-gelu-fusion --moe-ffn-hidden-size 8"""

ENGINE = "--transformer-impl transformer_engine"
DELTA_NET = f"""{LLAMA} {ENGINE} --experimental-attention-variant gdn --linear-attention-freq 2
    --gdn-kernel-backend torch
    --linear-num-key-heads 2 --linear-num-value-heads 4 --linear-key-head-dim 4 --linear-value-head-dim 6
    --attention-output-gate --qk-layernorm --apply-layernorm-1p --rotary-percent 0.5 --mtp-num-layers 1"""
QWEN3_NEXT = f"{DELTA_NET} {SHARED} --moe-shared-expert-gate"
MAMBA = f"""{ENGINE} --group-query-attention --num-query-groups 2 --disable-bias-linear
    --squared-relu --norm-epsilon 1e-5
    --position-embedding-type none --mamba-num-heads 4 --mamba-head-dim 6 --mamba-num-groups 2 --mamba-state-dim 3"""
NEMOTRON = f"{MAMBA} {SIGMOID.replace('--moe-layer-freq [0,1]', '')} --moe-latent-size 4 --hybrid-layer-pattern ME*-/*E"

FAMILIES = {
    "llama": LLAMA,
    "mistral": f"{LLAMA} --window-size 3,0",
    "mixtral": f"{LLAMA} {EXPERTS}",
    "qwen2": f"{LLAMA} --add-qkv-bias",
    "qwen2_moe": f"{LLAMA} {SHARED} --add-qkv-bias --moe-shared-expert-gate --moe-router-pre-softmax",
    "qwen3": f"{LLAMA} --qk-layernorm",
    "qwen3 yarn": f"{LLAMA} --qk-layernorm --position-embedding-type yarn --rotary-scaling-factor 4",
    "qwen3_moe": f"{LLAMA} {EXPERTS} --qk-layernorm",
    "deepseek_v2": f"{LATENT} {SHARED} {YARN} --moe-layer-freq [0,1] --moe-router-pre-softmax",
    "deepseek_v3": DEEPSEEK_V3,
    "deepseek_v3 yarn groups": f"{DEEPSEEK_V3} {YARN} --moe-router-num-groups 2 --moe-router-group-topk 1",
    "glm4_moe": f"{LLAMA} {SIGMOID} --add-qkv-bias --qk-layernorm --rotary-percent 0.5 --mtp-num-layers 1",
    "gpt_oss": GPT_OSS,
    "gpt_oss yarn": f"""{GPT_OSS} --position-embedding-type yarn --rotary-scaling-factor 32
        --no-yarn-correction-range-round-to-int""",
    "qwen3_next": QWEN3_NEXT,
    "qwen3_5_text": DELTA_NET,
    "nemotron_h": f"{MAMBA} --hybrid-layer-pattern M-*M",
    "nemotron_h experts": NEMOTRON,
}
