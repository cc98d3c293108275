"""Simulator steps per second on a Gymnasium environment: dctjax, a bare loop, and evosax on `AsyncVectorEnv`.

python -m benchmarks.gymnasium_throughput Swimmer-v5 --seconds 20
"""

import argparse
import functools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import gymnasium
import numpy as np

import dctjax
from benchmarks.step_counter import count_simulator_steps
from dctjax.parallel.cpu_count import count_available_cores
from dctjax.rollout.host.messages import EpisodeRequest

_POPULATION = 16
_WEIGHT_STD = 0.3
_REPLAY_STRIDE = 3


class Throughput(NamedTuple):
    """The steps of episodes that counted, and their wall-clock time, without startup and compilation."""

    step_count: int
    seconds: float


def get_weight_shape(environment: gymnasium.Env) -> tuple[int, int]:
    """Return the (outputs, inputs) of a linear policy."""
    space = environment.action_space
    output_count = int(space.n) if isinstance(space, gymnasium.spaces.Discrete) else space.shape[0]
    return output_count, environment.observation_space.shape[0]


def make_action_function(environment: gymnasium.Env) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map from the outputs of a linear policy, on the last axis, to actions."""
    if isinstance(environment.action_space, gymnasium.spaces.Discrete):
        return lambda outputs: outputs.argmax(-1)
    return np.tanh


def measure_bare_loop(environment_id: str, requests: Sequence[EpisodeRequest]) -> Throughput:
    """Repeat a sample of a search's episodes in this process, with the cost of a linear policy in each step.

    The actions are replayed, since the time of a step depends on them: contacts are slower than free flight.
    """
    from dctjax.rollout.host import pool  # It imports JAX, which the subprocesses of evosax must not.

    task = dctjax.Gymnasium(environment_id)
    sample = [request._replace(recorded_input_count=1) for request in requests[::_REPLAY_STRIDE]]
    recordings = [result.recording for result in pool.run_episodes(task.factory, sample)]
    environment = gymnasium.make(environment_id, disable_env_checker=True)
    compute_action = make_action_function(environment)
    weights = np.ones(get_weight_shape(environment))
    step_count = 0
    start_time = time.perf_counter()
    for request, recording in zip(sample, recordings, strict=True):
        observation, _ = environment.reset(seed=request.seed)
        for action in recording.actions.reshape(-1, *environment.action_space.shape):
            compute_action(weights @ observation)
            observation, *_ = environment.step(action)
        step_count += len(recording.actions)
    return Throughput(step_count, time.perf_counter() - start_time)


def measure_evosax(environment_id: str, seconds: float) -> Throughput:
    """Run evosax's SNES on linear policies, with one process of an `AsyncVectorEnv` per member."""
    # Imported here, because each subprocess of `AsyncVectorEnv` imports this module.
    import jax
    from evosax.algorithms import SNES

    make_environment = functools.partial(gymnasium.make, environment_id, disable_env_checker=True)
    prototype = make_environment()
    compute_actions = make_action_function(prototype)
    # A process that has started JAX must not fork.
    environments = gymnasium.vector.AsyncVectorEnv([make_environment] * _POPULATION, context="forkserver")
    solution = np.zeros(get_weight_shape(prototype), np.float32)
    strategy = SNES(population_size=_POPULATION, solution=solution)
    params = strategy.default_params.replace(std_init=_WEIGHT_STD)
    state = strategy.init(jax.random.key(0), solution, params)

    def run_generation(generation: int) -> int:
        nonlocal state
        key = jax.random.key(generation)
        population, state = strategy.ask(key, state, params)
        weights = np.asarray(population)
        observations, _ = environments.reset(seed=[generation] * _POPULATION)
        returns = np.zeros(_POPULATION, np.float32)
        active_mask = np.ones(_POPULATION, bool)
        step_count = 0
        while active_mask.any():
            actions = compute_actions(np.einsum("moi,mi->mo", weights, observations))
            observations, rewards, terminated, truncated, _ = environments.step(actions)
            returns += rewards * active_mask
            step_count += int(active_mask.sum())
            active_mask &= ~(terminated | truncated)
        state, _ = strategy.tell(key, population, -returns, state, params)
        return step_count

    run_generation(0)  # compiles `ask` and `tell`
    step_counts: list[int] = []
    start_time = time.perf_counter()
    while time.perf_counter() - start_time < seconds:
        step_counts.append(run_generation(1 + len(step_counts)))
    throughput = Throughput(sum(step_counts), time.perf_counter() - start_time)
    environments.close()
    return throughput


def measure_dctjax(environment_id: str, seconds: float) -> tuple[Throughput, list[EpisodeRequest]]:
    """Run the default search. Return its throughput and episodes from its first validation to its last."""
    snapshots: list[tuple[int, float, int]] = []
    with count_simulator_steps() as counter:
        dctjax.run(
            dctjax.Gymnasium(environment_id),
            stop={"seconds": seconds},
            callback=lambda _: snapshots.append(
                (counter.step_count, time.perf_counter(), len(counter.requests))
            ),
        )
    if len(snapshots) < 2:
        raise SystemExit(f"--seconds {seconds:g} is too short for two validations of {environment_id}")
    (first_step, start_time, first_index), *_, (last_step, end_time, last_index) = snapshots
    return Throughput(last_step - first_step, end_time - start_time), counter.requests[first_index:last_index]


def main() -> None:
    """Print the steps per second of each variant, and its ratio to the bare loop."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment_ids", nargs="*", default=["LunarLander-v3", "Swimmer-v5"])
    parser.add_argument("--seconds", type=float, default=20, help="of each measurement")
    arguments = parser.parse_args()
    print(f"{count_available_cores()} cores")
    print(f"{'environment':<20}{'variant':<24}{'steps/s':>10}{'ratio':>8}")
    for environment_id in arguments.environment_ids:
        throughput, requests = measure_dctjax(environment_id, arguments.seconds)
        variants = {
            "bare loop": measure_bare_loop(environment_id, requests),
            "evosax, AsyncVectorEnv": measure_evosax(environment_id, arguments.seconds),
            "dctjax": throughput,
        }
        rates = {label: step_count / seconds for label, (step_count, seconds) in variants.items()}
        for label, rate in rates.items():
            print(
                f"{environment_id:<20}{label:<24}{rate:>10,.0f}{rate / rates['bare loop']:>8.2f}", flush=True
            )


if __name__ == "__main__":
    main()
