"""The jobs of tests/support, for the judges' newer torch."""

import jobs
import torch


def run_job(world, function, *arguments):
    """Calls `function` on each rank of a new job, and returns what rank 0 returned."""

    def rank():
        # After a fork, torch renews its thread pool on first use. It aborts if autograd's threads race to do that.
        torch.set_num_threads(1)
        return function(*arguments)

    return jobs.run_job(world, rank)
