"""What is measured. Commands are shell lines, run in a folder with the source `in`; they write `out`."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Command:
    line: str
    check: str = ""
    tidy: str = ""
    ranks: int = 1
    is_cold: bool = False
    is_slow: bool = False


@dataclass(frozen=True)
class Row:
    section: str
    name: str
    source: str  # The line that makes it.
    ours: Command
    theirs: Command
    target: float | None  # The largest ratio of the two that is good enough.
    start_up: Command | None = None  # What their command costs before it does any work.
    needs: str = ""

    def commands(self) -> dict[str, Command]:
        return {"ours": self.ours, "theirs": self.theirs} | ({"start_up": self.start_up} if self.start_up else {})


def sample(options: str, folder: str = "in", size: str = "$SIZE") -> str:
    return f"reshard sample {folder} --no-sync --size {size} {options}"


def convert(options: str, selection: str = "", source: str = "in", sync: str = "--no-sync") -> Command:
    return Command(
        f"reshard convert {source} out {sync} {options} {selection}", f"reshard verify {source} out {selection}"
    )


def peer(line: str, check: str) -> Command:
    return Command(line, check, is_slow=True)


def copy_of(folder: str) -> Command:
    return Command(f"cp -r --reflink=never {folder} out")


CP = copy_of("in")
CP_AND_SYNC = Command("sh -c 'cp -r --reflink=never in out && sync --file-system out'")
TRANSPOSED = "--rules $BENCH/sources/transpose.json"
COLUMNS = "--rules $BENCH/sources/columns.json"

XLA = sample("--to xla-fsdp --shards 8")
ZERO = sample("--to deepspeed --shards 8")
DCP = "python $BENCH/sources/dcp.py in $SIZE"
EXPERTS = "python $BENCH/sources/experts.py in $SIZE"
STACKED = "python $BENCH/sources/many.py in experts $SIZE"
SWAPPED = "--rules $BENCH/sources/swap.json"
DEEPSEEK = "python $BENCH/sources/deepseek.py"
ACTOR = "python $BENCH/sources/actor.py in $SIZE"
WEIGHTS = "python $BENCH/sources/weights.py in $SIZE"
TORCH = sample("--to torch")
OLMO = "python $BENCH/sources/olmo_legacy.py in"
TENSOR_PARALLEL = "python $BENCH/sources/tensor_parallel.py in $SIZE "
BUCKET = XLA + "; reshard copy in s3://bench/in"

PLAIN = "Consolidate or reshard, beside cp"
DURABLE = "Durable, beside cp and sync"
REARRANGED = "Columns, transposes and casts, beside cp"
PARALLELISM = "Other tensor and pipeline parallelism, beside cp"
COMPUTED = "Computed weights, beside cp"
HARD = "Hard shapes, beside cp"
SCALING = "Ten times as much, beside one time"
OTHERS = "Other commands"
PEERS = "Beside the frameworks' tools"
BUCKETS = "Copies with MinIO, beside rclone and s5cmd"
FAR = "MinIO 30 ms away, beside s5cmd"


def durable(name: str, options: str, is_cold: bool) -> Row:
    ours, theirs = (replace(command, is_cold=is_cold) for command in (convert(options, sync=""), CP_AND_SYNC))
    return Row(DURABLE, name, XLA, ours, theirs, 1.0)


def beyond_memory() -> Row:
    """The source is a sixth larger than the machine's memory, whatever the size of the other rows."""
    source = sample("--to xla-fsdp --shards 8", size="$(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE) * 7 / 6))")
    commands = convert("--shards 4", sync=""), CP_AND_SYNC
    ours, theirs = (replace(command, is_cold=True, is_slow=True) for command in commands)
    return Row(DURABLE, "Larger than memory, 8 shards to 4", source, ours, theirs, 1.0)


def column_cut(source: str) -> Command:
    return replace(convert(f"--to per-rank --tp 8 {COLUMNS}", source=source), check=f"reshard verify in out {COLUMNS}")


def megatron(name: str, form: str) -> list[Row]:
    sizes = {"tp 4": "--tp 4 --pp 1", "pp 4": "--tp 1 --pp 4"}
    return [
        Row(PARALLELISM, f"Megatron {name}, to {new}", TENSOR_PARALLEL + form, convert(options), CP, 1.5)
        for new, options in sizes.items()
    ]


def deepseek() -> list[Row]:
    """It has 4 GiB whatever the size of the other rows, since its 46,000 tensors are as many as the real model's."""
    source, options = f"{DEEPSEEK} in {4 * 2**30}", "--to megatron --ep 8"
    imported = f"{source}; mv in hf; reshard convert hf in --no-sync {options}"
    there = replace(convert(options), check="reshard verify out")
    back = replace(convert("--to hf"), check="reshard verify hf out")
    return [
        Row(PARALLELISM, "DeepSeek-V3's shape, hf to Megatron at ep 8", source, there, CP, 1.5),
        Row(PARALLELISM, "DeepSeek-V3's shape, Megatron at ep 8 to hf", imported, back, CP, 1.5),
    ]


def scaling(name: str, small: str, large: str, options: str = "--to torch") -> Row:
    commands = convert(options, source="in10"), convert(options)
    return Row(SCALING, name, f"{small}; {large.replace(' in ', ' in10 ')}", *commands, 11)


def mismatched_names(name: str) -> Row:
    def refused(folder: str) -> Command:
        words = f"{folder}/a.safetensors out --like {folder}/b.safetensors"
        return Command(f"sh -c 'reshard convert {words} 2>&1 | grep -q -- --rename'")

    source = "python $BENCH/sources/many.py in names 5000; python $BENCH/sources/many.py in10 names 50000"
    return Row(SCALING, name, source, refused("in10"), refused("in"), 11)


def transport(name: str, options: str) -> Row:
    mpi, direct = (replace(convert(f"{options} --transport {kind}"), ranks=2) for kind in ("mpi", "direct"))
    return Row(OTHERS, name, XLA, mpi, direct, 1.3, Command("reshard formats", ranks=2))


def torchacc(name: str, shards: int, options: str) -> Row:
    line = f"sh -c 'mkdir out; python $BENCH/peers/run_torchacc.py --ckpt_dir in --save_dir out --reshard_num {shards}'"
    theirs = peer(line, "reshard verify in out --only model")
    imports = peer("python $BENCH/peers/run_torchacc.py --help", "")
    return Row(PEERS, name, XLA, convert(options), theirs, 0.1, imports, "TORCHACC")


def module_peer(name: str, source: str, ours: Command, module: str, words: str, check: str) -> Row:
    theirs = peer(f"sh -c 'mkdir out; python -m {module} {words}'", check)
    return Row(PEERS, name, source, ours, theirs, 0.1, peer(f"python -m {module} --help", ""))


def dequantised(name: str, kind: str) -> Row:
    """The baseline copies the output, which is larger than the source."""
    source = f"{WEIGHTS} {kind}; reshard convert in in-plain --dequantize --no-sync"
    return Row(COMPUTED, name, source, convert("", "--dequantize"), copy_of("in-plain"), 1.0)


def merged(rank: int, target: float) -> tuple[Row, Row]:
    source, ours = f"{WEIGHTS} lora {rank}", convert("", "--base in/base", "in/adapter")
    check = "reshard verify in/adapter out --base in/base --rtol 0.008 --atol 1e-7"
    theirs, imports = (
        peer(f"$PEFT $BENCH/peers/run_peft.py {words}", ask) for words, ask in (("in out", check), ("", ""))
    )
    return (
        Row(COMPUTED, f"Merging a LoRA of rank {rank}", source, ours, copy_of("in/base"), target),
        Row(PEERS, f"peft's merge, rank {rank}", source, ours, theirs, 0.1, imports, "PEFT"),
    )


def averaged() -> tuple[Row, Row]:
    """Each of the four has a quarter of the size."""
    source, steps = f"{WEIGHTS} steps", "in/step1 in/step2 in/step3 in/step4"
    check = f"reshard verify {steps} out --average"
    ours = Command(f"reshard average {steps} --out out --no-sync", check)
    theirs = peer("$MERGEKIT in/linear.yaml out --no-write-model-card", f"{check} --rtol 0.02 --atol 1e-3")
    return (
        Row(COMPUTED, "Averaging 4 checkpoints", source, ours, CP, 0.6),
        Row(PEERS, "mergekit's linear merge", source, ours, theirs, 0.1, peer("$MERGEKIT --help", ""), "MERGEKIT"),
    )


def copies(name: str, source: str, target: str) -> list[Row]:
    is_upload = target.startswith("s3://")
    tidy = f"s5cmd rm '{target}/*'" if is_upload else ""
    lines = {
        "rclone": f"rclone copy {source} {target}".replace("s3://", ":s3:"),
        "s5cmd": f"s5cmd cp '{source}/*' {target}/",
        "": f"reshard copy {source} {target} --no-sync",
    }
    *theirs, ours = (Command(line, f"reshard verify in {target}", tidy) for line in lines.values())
    return [Row(BUCKETS, f"{name}: {tool}", BUCKET, ours, one, 1.25) for tool, one in zip(lines, theirs, strict=False)]


def far_away(name: str, source: str, verbs: tuple[str, ...] = ("up", "down")) -> list[Row]:
    source, far = f"{source}; reshard copy in s3://bench/in", "s3://bench/in"
    stored = "reshard verify in s3://bench/out", "s5cmd rm 's3://bench/out/*'"
    download = Command(f"s5cmd cp '{far}/*' out/", "reshard verify in out")
    pairs = {
        "up": (
            Command("reshard copy in s3://bench/out", *stored),
            Command("s5cmd cp 'in/*' s3://bench/out/", *stored),
            1.25,
        ),
        "down": (Command(f"reshard copy {far} out --no-sync", download.check), download, 1.25),
        "convert": (Command(f"reshard convert {far} out --no-sync", download.check), download, 1.5),
        "inspect": (Command(f"reshard inspect {far}"), Command(f"s5cmd ls '{far}/*'"), None),
        "columns for tp 8": (column_cut(far), download, None),
    }
    return [Row(FAR, f"Far {verb}: {name}", source, *pairs[verb]) for verb in verbs]


def many_tensors() -> list[Row]:
    source = sample("--to safetensors --only model --layers 50000")
    folder = f"{DEEPSEEK} in $SIZE 564"
    narrow = sample("--to torch --only model --layers 1000")
    wide = sample("--to dcp --shards 512 --only model --layers 1000")
    return [
        Row(HARD, "100,000 tensors, safetensors to torch", source, convert("--to torch"), CP, 1.25),
        Row(HARD, "100,000 tensors, hf to hf", folder, convert("--to hf"), CP, 1.25),
        Row(HARD, "100,000 tensors, hf to torch", folder, convert("--to torch"), CP, 1.25),
        Row(HARD, "100,000 tensors, hf to DCP of 2 shards", folder, convert("--to dcp --shards 2"), CP, None),
        Row(HARD, "A million DCP chunks, written", narrow, convert("--to dcp --shards 512"), CP, None),
        Row(HARD, "A million DCP chunks, read", wide, convert("--to torch"), CP, None),
    ]


def orbax() -> list[Row]:
    """zstd decodes the same chunks, with one process for each core, and either writes or discards the result."""
    script, ours = "$JAX $BENCH/sources/orbax_tree.py in $SIZE", convert("")
    zstd = "ls in-chunks/* | xargs -P $(nproc) -n 8 zstd -q"
    writing, discarding = Command(f"sh -c 'mkdir out; {zstd} -d --output-dir-flat out'"), Command(f"sh -c '{zstd} -t'")
    restore, imports = peer(f"{script} restore", ""), peer(f"{script} nothing", "")
    return [
        Row(OTHERS, "Orbax to safetensors, beside zstd into files", script, ours, writing, 1.25, needs="JAX"),
        Row(OTHERS, "Orbax to safetensors, beside zstd into nothing", script, ours, discarding, 1.25, needs="JAX"),
        Row(PEERS, "Orbax's own restore", script, ours, restore, 1.0, imports, "JAX"),
    ]


def maxtext() -> list[Row]:
    source, order = "python $BENCH/sources/maxtext.py in $SIZE", "--rotary pairs"
    exported = f"{source}; mv in saved; reshard convert saved in --to hf --no-sync {order}"
    there, back = (replace(convert(f"--to {to} {order}"), check="reshard verify out") for to in ("hf", "maxtext"))
    return [
        Row(HARD, "MaxText's scanned Llama, compressed, to hf", source, there, CP, None),
        Row(HARD, "hf to MaxText's scanned Llama", exported, back, CP, None),
    ]


MODEL = "--only model"
BESIDE_CP, BESIDE_PEERS = zip(merged(16, 1.25), merged(128, 3), averaged(), strict=True)
ROWS = [
    Row(PLAIN, "XLA FSDP, 8 shards to torch", XLA, convert("--to torch"), CP, 0.8),
    Row(PLAIN, "XLA FSDP, 8 shards to 4", XLA, convert("--shards 4"), CP, 0.8),
    Row(PLAIN, "XLA FSDP, 8 shards to HDF5", XLA, convert("--to hdf5"), CP, 0.8),
    Row(PLAIN, "ZeRO-3, 8 shards to 6", ZERO, convert("--shards 6"), CP, 0.8),
    Row(PLAIN, "ZeRO-3, 8 shards to safetensors", ZERO, convert(""), CP, 0.8),
    Row(PLAIN, "DCP, 8 shards to torch", DCP + " 0", convert("--to torch"), CP, 0.8),
    Row(PLAIN, "DCP, 8 shards to 6", DCP + " 0", convert("--shards 6"), CP, 0.8),
    Row(PLAIN, "OLMo legacy, 8 shards to 6", sample("--to olmo-legacy --shards 8"), convert("--shards 6"), CP, 0.8),
    Row(
        PLAIN,
        "Composer, 8 shards to one file",
        sample("--to composer --layout dcp --shards 8 --optimizer-class AdamW"),
        convert("--to composer --layout mono"),
        CP,
        0.8,
    ),
    Row(PLAIN, "SMP's full model to safetensors", sample(f"--to smp {MODEL}"), convert(""), CP, 0.8),
    Row(PLAIN, "torch to DCP, 8 shards", TORCH, convert("--to dcp --shards 8"), CP, 0.8),
    Row(PLAIN, "DCP to hf, unstacking experts", EXPERTS, convert("--to hf"), CP, 0.8),
    Row(PLAIN, "verl's actor, 8 shards to 6", ACTOR, convert("--shards 6"), CP, 0.8),
    Row(PLAIN, "verl's actor without an optimizer, to hf", ACTOR + " model", convert("--to hf", MODEL), CP, 0.8),
    Row(PLAIN, "torch to Orbax", TORCH, convert("--to orbax"), CP, 0.8),
    Row(PLAIN, "Orbax without compression to torch", sample("--to orbax"), convert("--to torch"), CP, 0.8),
    durable("Durable, to torch", "--to torch", is_cold=False),
    durable("Durable, 8 shards to 4", "--shards 4", is_cold=False),
    durable("Durable and cold, to torch", "--to torch", is_cold=True),
    durable("Durable and cold, 8 shards to 4", "--shards 4", is_cold=True),
    beyond_memory(),
    Row(REARRANGED, "DCP, 8 column shards to torch", DCP + " 1", convert("--to torch"), CP, 1.25),
    Row(REARRANGED, "Transposed, torch to torch", TORCH, convert("--to torch", TRANSPOSED), CP, 1.25),
    Row(REARRANGED, "Transposed, XLA FSDP to torch", XLA, convert("--to torch", TRANSPOSED), CP, 1.25),
    Row(REARRANGED, "Transposed stacked experts", STACKED, convert("--to torch", SWAPPED), CP, 1.25),
    Row(REARRANGED, "Cutting columns for tp 8", TORCH, column_cut("in"), CP, 1.25),
    Row(REARRANGED, "Cast to bfloat16", sample(f"--to torch {MODEL}"), convert("", "--dtype bf16"), CP, 1.25),
    Row(REARRANGED, "Cast to float16", sample(f"--to torch {MODEL}"), convert("", "--dtype fp16"), CP, 1.25),
    *megatron("legacy", "legacy"),
    *megatron("dist-flat", "dp_reshardable"),
    *megatron("dist", "fully_reshardable"),
    *deepseek(),
    Row(PARALLELISM, "Meta, tp 2 to tp 4", TENSOR_PARALLEL + "meta", convert("--tp 4"), CP, 1.5),
    dequantised("FP8 to bfloat16", "fp8"),
    dequantised("MXFP4 to bfloat16", "mxfp4"),
    *BESIDE_CP,
    Row(COMPUTED, "inspect --stats", f"{WEIGHTS} plain", Command("reshard inspect in --stats"), CP, 1.0),
    Row(
        HARD,
        "One huge tensor, 8 shards to 4",
        f"{XLA} {MODEL} --largest $((SIZE / 2))",
        convert("--shards 4"),
        CP,
        None,
    ),
    *many_tensors(),
    *maxtext(),
    Row(HARD, "1,024 files of OLMo", OLMO + " 1024", convert("--to olmo"), CP, None),
    Row(HARD, "100,000 DCP bytes items", DCP + " 0 100000", convert("--to torch"), CP, None),
    scaling(
        "10 times the bytes",
        sample("--to dcp --shards 8 --layers 12", size="$((SIZE / 10))"),
        sample("--to dcp --shards 8 --layers 12"),
    ),
    scaling(
        "10 times the tensors",
        *(sample(f"--to dcp --shards 2 {MODEL} --layers {n}000", size=f"{n}0M") for n in (2, 20)),
    ),
    *(
        scaling(
            f"10 times the tensors, to {to}",
            sample(f"--to safetensors {MODEL} --layers 2000", size="20M"),
            sample(f"--to safetensors {MODEL} --layers 20000", size="200M"),
            f"--to {to}",
        )
        for to in ("safetensors", "dcp", "hdf5")
    ),
    scaling(
        "10 times the shards", *(sample(f"--to xla-fsdp --shards {n}00 --layers 12", size=f"{n}00M") for n in (1, 10))
    ),
    scaling("10 times the files", *(f"python $BENCH/sources/many.py in files {n}" for n in (1000, 10000))),
    scaling("10 times the column chunks", *(f"python $BENCH/sources/many.py in columns {n}" for n in (4000, 40000))),
    mismatched_names("10 times the names that --like does not find"),
    transport("mpi beside direct, to torch", "--to torch"),
    transport("mpi beside direct, 8 shards to 4", "--shards 4"),
    Row(
        OTHERS,
        "verify beside cmp",
        XLA + "; cp -r in in2",
        Command("reshard verify in in2"),
        Command("""sh -ec 'cd in; for file in *; do cmp "$file" "../in2/$file"; done'"""),
        1.0,
    ),
    *orbax(),
    torchacc("TorchAcc, consolidating", 1, "--to torch"),
    torchacc("TorchAcc, 8 shards to 4", 4, "--shards 4"),
    module_peer(
        "dcp_to_torch_save",
        DCP + " 0",
        convert("--to torch"),
        "torch.distributed.checkpoint.format_utils",
        "dcp_to_torch in out/all.pt",
        "reshard verify in out/all.pt",
    ),
    module_peer(
        "ds_to_universal",
        ZERO,
        convert(""),
        "deepspeed.checkpoint.ds_to_universal",
        "--input_folder in/global_step1000 --output_folder out/global_step1000",
        "reshard verify in out/global_step1000 --only model",
    ),
    module_peer(
        "zero_to_fp32.py",
        ZERO,
        convert("--to torch", MODEL),
        "deepspeed.utils.zero_to_fp32",
        "in out",
        "reshard verify in out --only model",
    ),
    Row(
        PEERS,
        "OLMo's unshard.py, 64 shards",
        OLMO + " 64",
        convert("--to olmo"),
        peer("python $OLMO/scripts/unshard.py in out --type torch_legacy", "reshard verify in out"),
        0.01,
        peer("python $OLMO/scripts/unshard.py --help", ""),
        "OLMO",
    ),
    Row(
        PEERS,
        "ckpt, DCP to safetensors",
        DCP + " 0",
        convert(""),
        Command("sh -c 'mkdir out; $CKPT convert in -o out/model.safetensors'"),
        1 / 1.5,
        needs="CKPT",
    ),
    Row(
        PEERS,
        "verl's merger",
        ACTOR.replace("python", "$VERL") + " model",  # The merger opens only DTensors of its own torch.
        convert("--to hf", f"{MODEL} --dtype bf16"),
        peer(
            "$VERL -m verl.model_merger merge --backend fsdp --local_dir in --target_dir out",
            f"reshard verify in out {MODEL} --dtype bf16",
        ),
        0.1,
        peer("$VERL -m verl.model_merger --help", ""),
        "VERL",
    ),
    *BESIDE_PEERS,
    *copies("Up", "in", "s3://bench/out"),
    *copies("Down", "s3://bench/in", "out"),
    *far_away("8 large files", sample(f"--to xla-fsdp --shards 8 {MODEL}", size="$((SIZE / 4))")),
    *far_away(
        "DCP of 1,600 chunks",
        sample(f"--to dcp --shards 8 {MODEL} --layers 100", size="64M"),
        ("up", "down", "convert", "inspect"),
    ),
    *far_away("one file", sample(f"--to torch {MODEL}", size="$((SIZE / 4))"), ("columns for tp 8",)),
    *far_away("256 small files", "python $BENCH/sources/many.py in files 256"),
]
