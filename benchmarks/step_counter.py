"""Counts the steps that dctjax takes in Gymnasium environments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

from dctjax.rollout.host.messages import EpisodeRequest, EpisodeResult


@dataclass
class StepCounter:
    """The steps so far, in worker processes and in this one."""

    step_count: int = 0
    requests: list[EpisodeRequest] = field(default_factory=list)  # of those steps


@contextmanager
def count_simulator_steps() -> Iterator[StepCounter]:
    """Count the steps of every episode that ends inside the context."""
    counter = StepCounter()

    def add_counting(run_episodes: Callable[..., list[EpisodeResult]]) -> Callable[..., list[EpisodeResult]]:
        def run_and_count(factory: object, requests: Sequence[EpisodeRequest]) -> list[EpisodeResult]:
            results = run_episodes(factory, requests)
            counter.requests += requests
            counter.step_count += sum(result.step_count for result in results)
            return results

        return run_and_count

    # Imported here, because they import JAX, and `AsyncVectorEnv` imports its caller in each subprocess.
    from dctjax.evaluation import policy_episodes
    from dctjax.rollout.host import pool

    run_in_process = add_counting(policy_episodes.run_episodes_in_process)
    with (
        mock.patch.object(pool, "run_episodes", add_counting(pool.run_episodes)),
        mock.patch.object(policy_episodes, "run_episodes_in_process", run_in_process),
    ):
        yield counter
