"""The overhead of Dask and of checkpoints, on jobs of about ten seconds.

Run `python -m benchmarks.cluster` on an idle machine, with the `dask` extra. It compares a scheduler and two
worker processes on loopback with two local threads.
"""

import tempfile
from functools import partial

from distributed import Client, LocalCluster

import regretless as rl
from benchmarks.markdown import print_header, print_row
from benchmarks.timing import measure_wall_seconds

JOB_SECONDS = 11  # A pilot call of each job determines the number of runs that take this long.
UCB_SWEEP = f"ucb:c={','.join(str(c / 10) for c in range(1, 21))}"
JOBS = {
    "bandits": partial(rl.simulate, "bernoulli", ["ucb1", "thompson"], runs=4096, horizon=10_000),
    "a sweep of 40 points": partial(rl.sweep, "bernoulli:arms=5,10", UCB_SWEEP, runs=1024, horizon=10_000),
    "MDPs": partial(rl.simulate, "riverswim", ["q-learning"], runs=4096, horizon=50_000),
}


def time_job(job: partial, **options: object) -> float:
    return measure_wall_seconds(partial(job, threads=2, **options))


def main() -> None:
    print_header("job", "two threads", "with a checkpoint", "two Dask workers", "Dask's overhead")
    for name, job in JOBS.items():
        time_job(job, runs=1000, horizon=10)  # Compiles the kernels.
        run_count = round(job.keywords["runs"] * JOB_SECONDS / time_job(job))
        local_seconds = time_job(job, runs=run_count)
        with tempfile.TemporaryDirectory() as directory:
            checkpoint_seconds = time_job(job, runs=run_count, checkpoint=directory)
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        with cluster, Client(cluster) as client:
            time_job(job, executor=client, runs=1000, horizon=10)  # The workers load the kernels.
            dask_seconds = time_job(job, runs=run_count, executor=client)
        durations = (f"{seconds:.1f} s" for seconds in (local_seconds, checkpoint_seconds, dask_seconds))
        print_row(name, *durations, f"{dask_seconds / local_seconds - 1:.0%}")


if __name__ == "__main__":
    main()
