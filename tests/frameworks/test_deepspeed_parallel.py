"""DeepSpeed itself saves its pipelines and its mixtures of experts, and tells what they held."""

import shutil

import pytest
import torch
import torch.distributed as dist
import zero
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from deepspeed.pipe import LayerSpec, PipelineModule, TiedLayerSpec
from jobs import run_job
from program import convert, refusal, run
from safetensors.torch import load_file
from torch import nn
from trees import assert_same

WIDTH = 10


def engine_for(model, groups, settings):
    batch = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 1, "gradient_clipping": 0.0}
    settings = batch | {"zero_allow_untested_optimizer": True} | settings
    return zero.deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups, lr=0.05), config=settings)[0]


def gathered(optimizer, parameter, slot=None):
    """DeepSpeed's own accessor fails for experts, so stages 1 and 2 go by the live buffers."""
    for i, members in enumerate(getattr(optimizer, "round_robin_bit16_groups", [])):
        for member, offset in zip(members, optimizer.round_robin_bit16_offsets[i], strict=True):
            if member is parameter:
                master, group = optimizer.single_partition_of_fp32_groups[i], optimizer.real_dp_process_group[i]
                part = optimizer.optimizer.state[master][slot] if slot else master.detach()
                dist.all_gather(parts := [torch.empty_like(part) for _ in range(group.size())], part, group)
                return torch.cat(parts)[offset : offset + parameter.numel()].view(parameter.shape)
    return parameter.get_full_hp_param(slot).clone()


def held_by_all(engine, rename=str):
    """The masters, buffers and moments, as safetensors has them."""
    weights, moments = {}, {}
    for name, parameter in engine.module.named_parameters():
        is_cut = hasattr(parameter, "_hp_mapping")
        weights[rename(name)] = gathered(engine.optimizer, parameter) if is_cut else parameter.detach().clone()
        for slot in ["exp_avg", "exp_avg_sq"] * is_cut:
            moments[f"{rename(name)}.{slot}"] = gathered(engine.optimizer, parameter, slot)
    weights |= dict(engine.module.named_buffers())
    dist.all_gather_object(ranks := [None] * dist.get_world_size(), (weights, moments))
    return [{key: value for rank in reversed(ranks) for key, value in rank[part].items()} for part in range(2)]


class Scaled(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)
        self.register_buffer("scale", torch.rand(WIDTH))


def save_pipeline(folder, settings):
    tied = TiedLayerSpec("ends", nn.Linear, WIDTH, WIDTH, bias=False)
    layers = [tied, LayerSpec(Scaled), torch.tanh, *[LayerSpec(nn.Linear, WIDTH, WIDTH)] * 8, tied]
    zero.deepspeed.init_distributed("gloo")
    model = PipelineModule(layers, num_stages=2, loss_fn=nn.MSELoss(), partition_method="uniform", seed_layers=True)
    engine = engine_for(model, model.parameters(), settings)
    batch = torch.randn(4, WIDTH, dtype=next(model.parameters()).dtype)
    for _ in range(2):
        engine.train_batch(iter([(batch, batch)]))
    engine.save_checkpoint(folder)
    return held_by_all(engine)


class Mixture(nn.Module):
    def __init__(self, degrees):
        super().__init__()
        self.first = Scaled()
        self.layers = nn.ModuleList(MoE(WIDTH, nn.Linear(WIDTH, WIDTH), 4, ep, min_capacity=0) for ep in degrees)

    def forward(self, x):
        x = self.first(x)
        for layer in self.layers:
            x = x + layer(x)[0]
        return x.float().square().mean()


def save_mixture(folder, settings, degrees):
    torch.manual_seed(dist.get_rank())
    zero.deepspeed.init_distributed("gloo")
    model = Mixture(degrees)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    groups = split_params_into_different_moe_groups_for_optimizer({"params": list(model.parameters()), "name": "all"})
    engine = engine_for(model, groups, settings)
    for _ in range(2):
        engine.backward(engine(torch.randn(16, WIDTH, dtype=model.first.weight.dtype)))
        engine.step()
    engine.save_checkpoint(folder)

    def with_global_expert(name):
        parts = name.split(".")
        if "deepspeed_experts" in parts:
            layer = model.layers[int(parts[1])]
            parts[5] = str(int(parts[5]) + dist.get_rank(layer.deepspeed_moe.ep_group) * layer.num_local_experts)
        return ".".join(parts)

    return held_by_all(engine, with_global_expert)


def exported(source, *words):
    out = convert(source, source.with_name("out"), *words)
    parts = [
        load_file(path) if path.exists() else {} for path in (out / "model.safetensors", out / "optimizer.safetensors")
    ]
    return [{key: value for key, value in part.items() if not key.endswith(".step")} for part in parts]


@pytest.mark.parametrize("bf16", [False, True])
def test_a_pipeline_is_read_as_one_model(bf16, tmp_path):
    settings = zero.config(1, bf16) | ({"data_types": {"grad_accum_dtype": "fp32"}} if bf16 else {})
    held = run_job(4, save_pipeline, tmp_path / "in", settings)
    weights, moments = exported(tmp_path / "in")
    for layer in "0.weight", "11.weight":  # The files do not tell that these are the tied module.
        copy = weights.pop(layer)
        assert_same(copy, weights["tied_modules.ends.weight"].to(copy.dtype))
    assert_same([weights, moments], held)
    run("verify", tmp_path / "in", convert(tmp_path / "in", tmp_path / "dcp", "--to", "dcp"))

    for lost, said in ("layer_04-*", "no file with a weight"), ("*mp_rank_01*", "has the files of 1"):
        shutil.copytree(tmp_path / "in", tmp_path / said)
        for path in (tmp_path / said).rglob(lost):
            path.unlink()
        assert said in refusal(tmp_path / said, tmp_path / "refused").split(": ", 2)[2]


@pytest.mark.parametrize(
    ("settings", "degrees"),
    [
        (zero.config(1), [2, 2]),
        (zero.config(2, bf16=True), [2, 4]),
        (zero.config(2) | {"use_data_before_expert_parallelism": True}, [2]),
    ],
    ids=["stage 1", "two degrees", "data first"],
)
def test_a_mixture_of_experts_is_read_as_one_model(settings, degrees, tmp_path):
    held = run_job(4, save_mixture, tmp_path / "in", settings, degrees)
    assert_same(exported(tmp_path / "in"), held)
    run("verify", tmp_path / "in", convert(tmp_path / "in", tmp_path / "zero", "--shards", 8))
    assert "--ep" in refusal(tmp_path / "in", tmp_path / "odd", "--shards", 3, status=2)

    first, second = (next((tmp_path / "in").rglob(f"*pp_rank_{rank}_*optim_states.pt")) for rank in (1, 2))
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)
    refusal(tmp_path / "in", tmp_path / "swapped")
    second.write_bytes(first.read_bytes())
    first.write_bytes(data)
    next((tmp_path / "in").rglob("layer_0_expert_3_*")).unlink()
    assert "layer_0_expert_3_" in refusal(tmp_path / "in", tmp_path / "lost")


@pytest.mark.parametrize("job", [(save_pipeline,), (save_mixture, [2])], ids=["pipeline", "experts"])
def test_without_zero_the_weights_alone_are_read(job, tmp_path):
    weights, _ = run_job(2, job[0], tmp_path / "in", zero.config(0), *job[1:])
    assert "--only model" in refusal(tmp_path / "in", tmp_path / "out")
    if tied := [weights.pop(name) for name in list(weights) if name.startswith("tied_modules.")]:
        weights |= {"0.weight": tied[0], "11.weight": tied[0]}
    assert_same(exported(tmp_path / "in", "--only", "model")[0], weights)
