from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dctjax import DCT, Continuous, Direct, Elman, Helicopter, Task
from dctjax.controller.spec import ControllerSpec
from dctjax.rollout import fitness_function
from dctjax.rollout.xla_backend import AcceleratorBackend, CPUBackend
from tests.toys import EarlyTerminationTask, SetpointTask, compute_outcomes

TRIM_BIAS = 0.237  # of the helicopter's collective, so that flights last to the end


@dataclass(frozen=True)
class CountdownTask(Task):
    """Pays 1 a step for 100 × action steps, rounded up."""

    steps: int = 67  # not a multiple of any block length
    actions = Continuous(1)
    ends_early = True

    def reset(self, key):
        return 0

    def observe(self, state):
        return jnp.zeros(1)

    def step(self, state, action, noise):
        return state + 1, 1.0, state + 1 >= 100 * action[0]


@dataclass(frozen=True)
class NoiseSumTask(CountdownTask):
    """Pays a uniform random reward in each step."""

    steps: int = 2111  # several chunks, the last of them partial
    ends_early = False

    def step(self, state, action, noise):
        return state, jax.random.uniform(noise), False


@dataclass(frozen=True)
class TrackingTask(CountdownTask):
    """Follows a random walk, whose key is part of the state."""

    steps: int = 600  # more than one chunk
    trials: int = 3
    ends_early = False

    def reset(self, key):
        return key, jax.random.uniform(key), 0.0

    def observe(self, state):
        _, target, position = state
        return jnp.stack([jnp.sin(target) - position])

    def step(self, state, action, noise):
        key, target, position = state
        key, walk_key = jax.random.split(key)
        target = 0.9 * target + 0.1 * jax.random.normal(walk_key) + 0.1 * jax.random.normal(noise)
        position = 0.8 * position + 0.2 * action[0]
        return (key, target, position), -abs(target - position), target - position > 1.2


def sample_genomes(*shape, scale=1.0):
    return scale * np.random.default_rng(0).normal(size=shape).astype(np.float32)


def use_backend(monkeypatch, backend_class):
    monkeypatch.setattr(fitness_function, "select_backend_class", lambda *_: backend_class)


def run_reference_episode(task, genome, key, episode_index):
    """Return the return and the last state of `SetpointTask` with one neuron, from a Python loop."""
    input_weight, recurrent_weight, hidden_bias, output_weight, output_bias = genome
    state = task.reset(jax.random.fold_in(key, 2 * episode_index))
    hidden = total_reward = 0
    for step_index in range(task.steps):
        hidden = np.tanh(input_weight * state + recurrent_weight * hidden + hidden_bias)
        noise = jax.random.fold_in(jax.random.fold_in(key, 2 * episode_index + 1), step_index)
        state, reward, done = task.step(state, np.tanh([output_weight * hidden + output_bias]), noise)
        total_reward += reward
        if done:
            break
    return total_reward, state


def test_fitness_and_last_states_match_a_python_loop():
    task = SetpointTask()
    genomes = sample_genomes(2, 3, 5)
    seeds = (4, 9)
    fitness, measures = compute_outcomes(
        ControllerSpec(task, Elman(1), Direct()), genomes, evaluations=2, seeds=seeds
    )
    for run, seed in enumerate(seeds):
        for member, genome in enumerate(genomes[run]):
            episodes = [
                run_reference_episode(task, genome, jax.random.key(seed), index) for index in range(4)
            ]
            returns, last_states = np.transpose(episodes)
            np.testing.assert_allclose(fitness[run, member], returns.reshape(2, 2).mean(1), rtol=1e-4)
            np.testing.assert_allclose(measures["position_m"][run, member], last_states, atol=1e-4)


@pytest.fixture(scope="module")
def large_population():
    spec = ControllerSpec(SetpointTask(), Elman(1), Direct())
    genomes = sample_genomes(1, 1500, 5)
    return spec, genomes, compute_outcomes(spec, genomes)[0]


@pytest.mark.parametrize(("member_count", "device_count"), [(1, 1), (7, 3), (17, 2), (1500, 4)])
def test_fitness_is_independent_of_population_size_and_device_count(
    large_population, member_count, device_count
):
    spec, genomes, expected = large_population
    actual, _ = compute_outcomes(spec, genomes[:, :member_count], devices=device_count)
    np.testing.assert_allclose(actual, expected[:, :member_count], rtol=1e-4)


def test_sharing_state_between_members_preserves_fitness():
    spec = ControllerSpec(TrackingTask(), Elman(1), Direct())
    genomes = sample_genomes(2, 20, 5, scale=0.5)
    expected, _ = compute_outcomes(spec, genomes[:, -3:], seeds=(4, 9))  # too few members to share
    actual, _ = compute_outcomes(spec, genomes, seeds=(4, 9))
    np.testing.assert_allclose(actual[:, -3:], expected, rtol=1e-4)


@pytest.mark.parametrize("encoding", [DCT(), Direct()])
def test_zero_padding_to_a_wider_network_preserves_fitness(encoding):
    narrow, wide = (ControllerSpec(SetpointTask(), Elman(neurons), encoding) for neurons in (2, 50))
    genomes = sample_genomes(1, 4, wide.count_weights())
    expected, _ = compute_outcomes(narrow, genomes[..., : narrow.count_weights()])
    actual, _ = compute_outcomes(wide, genomes, neurons=2, widths=(1, 2, 5))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_rewards_after_done_are_ignored_and_nan_or_inactive_genomes_rank_last():
    genomes = np.zeros((1, 4, 5))
    genomes[0, :, -1] = np.arctanh([0.025, 0.495, np.nan, 0.9])
    spec = ControllerSpec(EarlyTerminationTask(), Elman(1), Direct())
    fitness, _ = compute_outcomes(spec, genomes, None, (), 1, 1, np.array([True, True, True, False]))
    assert fitness.ravel().tolist() == [3, 50, -np.inf, -np.inf]


@pytest.mark.parametrize("backend_class", [CPUBackend, AcceleratorBackend])
def test_staged_schedule_gives_exact_episode_lengths(backend_class, monkeypatch):
    use_backend(monkeypatch, backend_class)
    task = CountdownTask()
    lengths = np.random.default_rng(0).integers(1, 100, 5000)
    genomes = np.zeros((1, len(lengths), 5))
    genomes[0, :, -1] = np.arctanh((lengths - 0.5) / 100)
    fitness, _ = compute_outcomes(ControllerSpec(task, Elman(1), Direct()), genomes)
    np.testing.assert_array_equal(fitness.ravel(), np.minimum(lengths, task.steps))


@pytest.mark.parametrize(
    ("task", "neurons", "scale"),
    [
        (SetpointTask(steps=67), 6, 0.3),
        pytest.param(Helicopter(steps=33, gust_speed=1.0), 1, 0.01, marks=pytest.mark.slow),
    ],
    ids=["noise_from_keys", "presampled_noise"],
)
def test_accelerator_backend_matches_cpu_backend(task, neurons, scale, monkeypatch):
    spec = ControllerSpec(task, Elman(neurons), Direct())
    genomes = sample_genomes(1, 7, spec.count_weights(), scale=scale)
    genomes[..., -1] += TRIM_BIAS
    use_backend(monkeypatch, CPUBackend)
    expected = jax.tree.leaves(compute_outcomes(spec, genomes))
    use_backend(monkeypatch, AcceleratorBackend)
    for actual_leaf, expected_leaf in zip(
        jax.tree.leaves(compute_outcomes(spec, genomes)), expected, strict=True
    ):
        np.testing.assert_allclose(actual_leaf, expected_leaf, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("backend_class", [CPUBackend, AcceleratorBackend])
def test_noise_is_continuous_across_chunks(backend_class, monkeypatch):
    use_backend(monkeypatch, backend_class)
    task = NoiseSumTask()
    noise_key = jax.random.fold_in(jax.random.key(0), 1)
    expected = jax.vmap(lambda index: jax.random.uniform(jax.random.fold_in(noise_key, index)))(
        np.arange(task.steps)
    )
    fitness, _ = compute_outcomes(ControllerSpec(task, Elman(1), Direct()), np.zeros((1, 2, 5)))
    np.testing.assert_allclose(fitness, np.float64(expected).sum(), rtol=1e-6)


def test_long_return_is_summed_with_compensation():
    spec = ControllerSpec(EarlyTerminationTask(reward=0.1, steps=100_000), Elman(1), Direct())
    fitness, _ = compute_outcomes(spec, [[[0, 0, 0, 0, 30]]])
    assert fitness.item() == pytest.approx(10_000, rel=2e-7)  # An uncompensated sum is off by 1.4e-4.
