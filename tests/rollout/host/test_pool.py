import numpy as np
import pytest

from dctjax import Gymnasium, InputError
from dctjax.rollout.host.messages import EpisodeRequest
from dctjax.rollout.host.policies import OpenLoopPolicy
from dctjax.rollout.host.pool import WorkerPool
from tests.rollout.host.environments import (
    Drift,
    Faulty,
    GlobalNoise,
    ImportReporter,
    IncompleteReset,
    list_running_processes,
)

POLICY = OpenLoopPolicy(np.full((100_000, 2), 0.5, np.float32))


def compute_returns(task, seeds, worker_count):
    pool = WorkerPool(task.factory, worker_count)
    try:
        results = pool.run_episodes([EpisodeRequest(POLICY, seed) for seed in seeds])
    finally:
        pool.close()
    return [result.total_reward for result in results]


@pytest.mark.parametrize("environment_class", [Drift, GlobalNoise, IncompleteReset])
def test_each_episode_matches_a_new_seeded_environment(environment_class):
    expected = []
    for seed in range(20):
        environment = environment_class()
        np.random.seed(seed)
        environment.reset(seed=seed)
        expected.append(sum(environment.step(action)[1] for action in POLICY.actions[:10]))
    assert compute_returns(Gymnasium(environment_class), range(20), worker_count=2) == pytest.approx(expected)


def test_worker_does_not_import_jax():
    assert compute_returns(Gymnasium(ImportReporter), [0], worker_count=1) == [0]


@pytest.mark.parametrize("environment_id", ["BipedalWalker-v3", "LunarLanderContinuous-v3"])
def test_box2d_episodes_do_not_depend_on_earlier_ones(environment_id):
    pytest.importorskip("Box2D")
    task = Gymnasium(environment_id, steps=150)
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 150, len(task.actions.names)))
    requests = [EpisodeRequest(OpenLoopPolicy(sequence), seed) for seed, sequence in enumerate(actions)]
    pool = WorkerPool(task.factory, worker_count=1)
    assert pool.run_episodes(requests) == pool.run_episodes(requests[::-1])[::-1]
    pool.close()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "exception",
            r"Faulty, in the episode with seed 0, fails at environments.py, line \d+ .* valve is stuck",
        ),
        ("old_api", "Faulty, .* not enough values to unpack"),
        ("reward", "Faulty returned a NaN or infinite reward after 1 steps"),
        ("observation", "Faulty returned a NaN or infinite observation after 1 steps"),
        ("shape", r"Faulty returned an observation of shape \(1,\)"),
        ("signal", "the worker process that runs Faulty was killed by signal 9"),
        ("exit", "the worker process that runs Faulty exited with status 3"),
        pytest.param(
            "endless", "Faulty did not end within 100,000 steps. Set task.steps", marks=pytest.mark.slow
        ),
    ],
)
def test_fault_is_reported_and_leaves_no_process(fault, message, tmp_path):
    (tmp_path / "trigger").touch()
    task = Gymnasium(Faulty, kwargs={"fault": fault, "directory": str(tmp_path)})
    with pytest.raises(InputError, match=message):
        WorkerPool(task.factory, worker_count=1).run_episodes([EpisodeRequest(POLICY, 0)])
    assert not list_running_processes(tmp_path)


def test_hanging_step_is_reported_and_its_subprocess_is_killed(tmp_path):
    task = Gymnasium(Faulty, kwargs={"fault": "hang", "directory": str(tmp_path)}, step_timeout_seconds=1)
    pool = WorkerPool(task.factory, worker_count=1)
    pool.run_episodes([EpisodeRequest(POLICY, 0)])
    (tmp_path / "trigger").touch()
    with pytest.raises(InputError, match=r"Faulty hangs: .* task\.step_timeout_seconds=1"):
        pool.run_episodes([EpisodeRequest(POLICY, 0)])
    assert not list_running_processes(tmp_path)
