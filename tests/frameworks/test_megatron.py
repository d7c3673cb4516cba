"""megatron-core saves, and is the judge of what it loads."""

import pytest
import torch
from megatron_job import Job, assert_resumes, save
from program import convert, notes, run

LAYOUTS = ["legacy", "dist", "dist-flat"]
PLAIN = {"use_distributed_optimizer": False}
EXPERTS = {"num_experts": 4, "moe_ffn_hidden_size": 8}
TIED = {"untie_embeddings_and_output_weights": False}


def reshard(source, job, *words, layouts=LAYOUTS):
    """One output in each layout. Each is also read back and compared with the source."""
    sizes = ["--tp", job.tp, "--pp", job.pp, "--ep", job.ep]
    outputs = []
    for layout in layouts:
        name = "-".join(map(str, [source.name, layout, job.tp, job.pp, job.ep, *words]))
        outputs.append(convert(source, source.with_name(name), *sizes, "--layout", layout, *words))
        run("verify", source, outputs[-1])
    return outputs


def test_tp_2_and_pp_2_go_to_pp_4_and_to_tp_4_as_megatron_itself_reshards(tmp_path):
    job = Job(tp=2, pp=2)
    sources = save(job, tmp_path, "fully_reshardable", "legacy", "dp_reshardable", "dp_zero_gather_scatter")
    for new in job.at(pp=4), job.at(tp=4):
        assert_resumes(new, *(out for source in sources for out in reshard(source, new)), own=sources[0])


def test_experts_go_from_ep_2_to_ep_1_and_to_ep_4_as_megatron_itself_reshards(tmp_path):
    job = Job(ep=2, dp=2, changes=EXPERTS)
    sources = save(job, tmp_path, "fully_reshardable", "legacy", "dp_reshardable")
    for new in job.at(ep=1), job.at(ep=4):
        outputs = [out for source in sources for out in reshard(source, new)]
        assert_resumes(new, *outputs, own=sources[0], unchains=new.ep == 1)


@pytest.mark.parametrize("changes", [{}, {"bf16": False}, EXPERTS, TIED], ids=str)
def test_the_plain_optimizer_is_resharded(changes, tmp_path):
    ep = 2 if changes is EXPERTS else 1
    job = Job(tp=2, pp=2 // ep, ep=ep, changes=PLAIN | changes)
    sources = save(job, tmp_path, "legacy", "plain")
    for new in [job.at(pp=4), *[job.at(ep=4)] * (ep - 1)]:
        assert_resumes(new, *(out for source in sources for out in reshard(source, new, layouts=LAYOUTS[:2])))


GPT_2 = {
    "swiglu": False,
    "normalization": "LayerNorm",
    "add_bias_linear": True,
    "position_embedding_type": "learned_absolute",
    "num_query_groups": 8,
    "group_query_attention": False,
}
VIRTUAL = {"num_layers": 8, "virtual_pipeline_model_parallel_size": 2}
NOT_VIRTUAL = {"virtual_pipeline_model_parallel_size": None}
BUCKETS = {"overlap_grad_reduce": True, "ddp_bucket_size": 900}
MIXED = EXPERTS | {"moe_layer_freq": [0, 1, 1, 0], "moe_shared_expert_intermediate_size": 12, "qk_layernorm": True}
CUSTOM = {"pipeline_model_parallel_layout": "Et|(t|)*2,tL", "virtual_pipeline_model_parallel_size": 2}
ACCOUNTED = {"num_layers": 7, "account_for_embedding_in_pipeline_split": True}
UNEVEN = {"num_layers": 7, "decoder_first_pipeline_num_layers": 1, "decoder_last_pipeline_num_layers": 2}

# The job that saves, the job that loads, and what it takes to say so.
CHANGES = {
    "tied, from two stages to one": (Job(2, 2, changes=TIED), {"dp": 3}, ()),
    "tied, from one stage to two": (Job(dp=2, changes=TIED), {"tp": 2, "pp": 2}, ()),
    "biases and learned positions": (Job(2, 2, changes=GPT_2 | TIED), {"tp": 4}, ()),
    "biases of gated layers": (Job(2, changes={"add_bias_linear": True, "bf16": False}), {"tp": 4}, ()),
    "more ranks than key-value heads": (Job(2, changes={"num_query_groups": 2}), {"tp": 4}, ()),
    "from virtual stages": (Job(pp=2, changes=VIRTUAL | TIED), {"pp": 4} | NOT_VIRTUAL, ()),
    "to virtual stages": (Job(changes=VIRTUAL | NOT_VIRTUAL), {"pp": 2} | VIRTUAL, ("--vpp", 2)),
    "to uneven stages": (
        Job(pp=2, changes=ACCOUNTED),
        {"pp": 4, "account_for_embedding_in_pipeline_split": False} | UNEVEN,
        ("--first-stage-layers", 1, "--last-stage-layers", 2),
    ),
    "uneven stages stay": (Job(pp=3, changes=UNEVEN), {"pp": 3, "tp": 2}, ()),
    "a custom pipeline stays": (Job(pp=2, changes=CUSTOM), {"pp": 2, "tp": 2}, ()),
    "buckets": (Job(pp=2, dp=2, changes=BUCKETS), {"tp": 2, "dp": 2}, ()),
    "dense layers and shared experts": (Job(2, 1, 2, changes=MIXED), {"pp": 2, "ep": 2}, ()),
    "to fused norms": (Job(2), {"pp": 2, "transformer_impl": "te"}, ("--transformer-impl", "transformer_engine")),
    "from fused norms": (
        Job(pp=2, ep=2, changes=MIXED | {"transformer_impl": "transformer_engine"}),
        {"tp": 2, "transformer_impl": "local"},
        ("--transformer-impl", "local"),
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_job_goes_on_as_if_it_had_always_had_the_new_layout(change, tmp_path):
    job, sizes, words = CHANGES[change]
    new = job.at(**sizes)
    sources = save(job, tmp_path, "legacy", "dp_reshardable")
    assert_resumes(new, *(out for source in sources for out in reshard(source, new, *words)))


def test_grouped_experts_are_read_and_written(tmp_path):
    job = Job(ep=2, changes=EXPERTS | {"transformer_impl": "transformer_engine", "moe_grouped_gemm": True})
    (source,) = save(job, tmp_path, "legacy")
    assert_resumes(job.at(tp=2), *reshard(source, job.at(tp=2), layouts=["legacy"]))
    apart = job.at(ep=4, moe_grouped_gemm=False)
    assert_resumes(apart, *reshard(source, apart, "--grouped-gemm", "no"))


def test_experts_with_a_tensor_parallel_size_of_their_own_are_read_from_torch_dist(tmp_path):
    job = Job(tp=2, ep=2, changes=EXPERTS | {"expert_tensor_parallel_size": 1})
    (source,) = save(job, tmp_path, "dp_reshardable")
    assert_resumes(job.at(tp=4), *reshard(source, job.at(tp=4), layouts=LAYOUTS[1:]))


@pytest.mark.parametrize("metadata", [{"singleton_local_shards": True}, {"chained_optim_avoid_prefix": False}], ids=str)
def test_the_other_spellings_of_torch_dist_are_read(metadata, tmp_path):
    job = Job(tp=2, ep=2, changes=EXPERTS | {"moe_layer_freq": 2})
    (source,) = save(job, tmp_path, "fully_reshardable", **metadata)
    assert_resumes(job.at(pp=2), *reshard(source, job.at(pp=2), layouts=LAYOUTS[:2]))


def test_the_padding_of_the_vocabulary_follows_the_tensor_parallel_size(tmp_path):
    job = Job(tp=2, changes=TIED | {"vocab_size": 70})  # 80 rows on 1 rank, 96 on 2 and 128 on 4.
    (source,) = save(job, tmp_path, "legacy")
    for new, note in (job.at(pp=2), "rows 80 to 95"), (job.at(tp=4), "from 96 rows to 128"):
        outputs = reshard(source, new)
        assert_resumes(new, *outputs)
        assert note in notes(outputs[0])


@pytest.mark.parametrize("between", ["hdf5", "safetensors", "torch"])
def test_a_consolidated_checkpoint_becomes_megatrons_again(between, tmp_path):
    job = Job(tp=2, changes=TIED)
    (source,) = save(job, tmp_path, "legacy")
    whole = convert(source, tmp_path / "whole", "--to", between)
    assert_resumes(job.at(pp=2), convert(whole, tmp_path / "out", "--to", "megatron", "--tp", 1, "--pp", 2))


def test_a_template_gives_the_layout_and_the_rng_of_its_grid(tmp_path):
    job = Job(tp=2, pp=2)
    (source,) = save(job, tmp_path / "old", "dp_reshardable")
    (template,) = save(job.at(tp=4), tmp_path / "new", "legacy")
    for path in (paths := sorted(template.rglob("model_optim_rng.pt"))):
        torch.save(torch.load(path, weights_only=False) | {"rng_state": [path.parent.name]}, path)
    out = convert(source, tmp_path / "out", "--like", template)
    assert_resumes(job.at(tp=4), out)
    for path in paths:
        assert torch.load(out / path.relative_to(template), weights_only=False)["rng_state"] == [path.parent.name]
