"""Real distributed training jobs, on CPU."""

import contextlib
import gc
import multiprocessing
import multiprocessing.connection
import os
import signal
import tempfile
from pathlib import Path

import torch
import torch._dynamo  # Optimizers and FSDP import it on first use, for which each rank would pay seconds.
import torch.distributed as dist

# Ranks are forked, which spares each the imports. That is safe only while torch has started no threads.
torch.set_num_threads(1)


def _run_rank(rank, world, folder, function, arguments):
    os.setpgid(0, 0)  # So that what it starts ends with it.
    gc.freeze()  # Frameworks call gc.collect() often, which would copy all of the parent's objects.
    torch.set_num_threads(1)  # Renews the thread pool now. Newer torch aborts if autograd's threads race to do that.
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world), LOCAL_WORLD_SIZE=str(world))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=world)
    result = function(*arguments)
    dist.barrier()
    if rank == 0:
        torch.save(result, folder / "result.pt")
    os._exit(0)


def run_job(world, function, *arguments):
    """Calls `function` on each rank of a new job, and returns what rank 0 returned."""
    with tempfile.TemporaryDirectory() as name:
        folder, fork = Path(name), multiprocessing.get_context("fork")
        ranks = [fork.Process(target=_run_rank, args=(r, world, folder, function, arguments)) for r in range(world)]
        try:
            for process in ranks:
                process.start()
            while running := [process.sentinel for process in ranks if process.exitcode is None]:
                assert multiprocessing.connection.wait(running, timeout=300), "the job hangs"
                assert not any(process.exitcode for process in ranks), "a rank failed; see its stderr"
        finally:
            for process in ranks:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
        return torch.load(folder / "result.pt", weights_only=False)


def my_batch(step, vocabulary):
    """This rank's share of a global batch that divides evenly among 1, 2, 3, 4 or 6 ranks."""
    tokens = torch.randint(vocabulary, (12, 8), generator=torch.Generator().manual_seed(step))
    return tokens.chunk(dist.get_world_size())[dist.get_rank()]


def global_loss(loss):
    total = loss.detach().clone()
    dist.all_reduce(total)
    return total.item() / dist.get_world_size()
