import json
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import flax.linen as nn
import gymnasium
import numpy as np
import pytest

import dctjax
from dctjax import Gymnasium, InputError
from dctjax.controller.input_scaling import InputScaling
from dctjax.controller.registry import resolve_network
from dctjax.fixed_point.conversion import convert_to_fixed_point
from dctjax.rollout.host import pool
from dctjax.rollout.host.backend import derive_episode_seed
from dctjax.rollout.prng_streams import PRNGStream, make_stream_key
from dctjax.rollout.trajectory import record_trajectory
from tests.conftest import ROOT
from tests.export.compiled import CompiledController
from tests.rollout.host.environments import Drift, Faulty, list_running_processes
from tests.toys import make_random_controller

ENVIRONMENTS_FILE = Path(__file__).with_name("environments.py")
DRIFT = Gymnasium(Drift)
SCALING = InputScaling(center=(4.0, 2.0), scale=(2.0, 8.0))
SMALL_SEARCH = {
    "method": {"name": "snes", "population": 8},
    "network": dctjax.Elman(1),
    "validation": {"every": 2, "evaluations": 2, "held_out": 4},
    "report": False,
}


def compute_reference_fitness(environment, policy, episode_count, delay=0):
    """Return the mean return of a plain loop, on the episodes of `evaluate_controller`."""
    key = make_stream_key(0, PRNGStream.EVALUATION)
    total = 0
    for episode_index in range(episode_count):
        observation, _ = environment.reset(seed=int(derive_episode_seed(key, episode_index)))
        state = policy.reset()
        actions = [np.float32([0, 1.5])] * delay
        terminated = truncated = False
        while not (terminated or truncated):
            state, action = policy.step(state, np.float32(observation))
            actions.append(np.asarray(action)[()])
            observation, reward, terminated, truncated, _ = environment.step(actions.pop(0))
            total += reward
    return total / episode_count


@pytest.mark.parametrize(
    "network", [dctjax.Elman(2), dctjax.FRNN(3), dctjax.GRU(2), dctjax.MLP(3, layers=2), dctjax.StateSpace(1)]
)
@pytest.mark.parametrize("uses_numpy", [False, True])
def test_trajectory_has_actions_of_controller(network, uses_numpy, monkeypatch):
    if uses_numpy:
        monkeypatch.setattr("dctjax.rollout.host.backend._MAX_FLOAT_POLICY_WEIGHTS", 0)
    controller = make_random_controller(DRIFT, network, scaling=SCALING)
    trajectory = record_trajectory(controller)
    assert trajectory.done.tolist() == [False] * 9 + [True]
    state = controller.reset()
    for observation, action in zip(trajectory.observations, trajectory.actions, strict=True):
        state, expected = controller.step(state, observation)
        np.testing.assert_allclose(action, expected, atol=1e-5)


def test_delayed_fitness_matches_plain_loop():
    controller = make_random_controller(DRIFT, dctjax.Elman(2), scaling=SCALING).under({"delay": 2})
    expected = compute_reference_fitness(Drift(), controller, episode_count=3, delay=2)
    assert dctjax.evaluate_controller(controller, episodes=3).fitness == pytest.approx(expected, rel=1e-5)


def test_discrete_fitness_matches_plain_loop():
    controller = make_random_controller(Gymnasium("CartPole-v1"), dctjax.Elman(2), size=2)
    expected = compute_reference_fitness(gymnasium.make("CartPole-v1"), controller, episode_count=5)
    assessment = dctjax.evaluate_controller(controller, episodes=5)
    assert assessment.fitness == pytest.approx(expected)
    assert assessment.to_dict()["episode_steps"] == pytest.approx(expected)  # CartPole pays 1 per step.


def test_baseline_is_scored_on_the_same_episodes():
    controller = make_random_controller(DRIFT, dctjax.Elman(2), scaling=SCALING).under({"delay": 2})
    policy = SimpleNamespace(
        reset=tuple, step=lambda state, x: (state, np.clip(x, [-1, 0], [1, 3], dtype="f"))
    )
    expected = compute_reference_fitness(Drift(), policy, episode_count=3, delay=2)
    assessment = dctjax.evaluate_controller(controller, episodes=3, baseline=lambda observation: observation)
    assert assessment.baseline.fitness == pytest.approx(expected, rel=1e-5)


def test_fitness_matches_plain_loop_over_exported_c(tmp_path):
    controller = make_random_controller(DRIFT, dctjax.Elman(2), scaling=SCALING)
    compiled = CompiledController(controller, tmp_path)
    policy = SimpleNamespace(
        reset=compiled.reset, step=lambda state, x: (state, np.float32(compiled.step(x)))
    )
    expected = compute_reference_fitness(Drift(), policy, episode_count=3)
    assert dctjax.evaluate_controller(controller, episodes=3).fitness == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_fixed_point_fitness_is_close_to_floating_point():
    controller = make_random_controller(DRIFT, dctjax.Elman(2), scaling=SCALING)
    expected = compute_reference_fitness(Drift(), controller, episode_count=3)
    actual = dctjax.evaluate_controller(convert_to_fixed_point(controller), episodes=3).fitness
    assert actual != expected
    assert actual == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_flax_network_fitness_matches_plain_loop():
    controller = make_random_controller(DRIFT, resolve_network(DRIFT, nn.Dense(2)), scaling=SCALING)
    expected = compute_reference_fitness(Drift(), controller, episode_count=2)
    assert dctjax.evaluate_controller(controller, episodes=2).fitness == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_run_does_not_depend_on_worker_count_or_on_a_fault_and_resume(tmp_path, monkeypatch):
    def run(out, callback=None):
        task = Gymnasium(Faulty, kwargs={"fault": "exception", "directory": str(tmp_path)})
        options = {"out": tmp_path / out, "checkpoint_seconds": 0, "callback": callback}
        return dctjax.run(task, stop={"iterations": 6}, **SMALL_SEARCH, **options)

    monkeypatch.setattr(pool, "count_workers", lambda: 1)
    expected = run("one_worker")
    monkeypatch.setattr(pool, "count_workers", lambda: 3)
    with pytest.raises(InputError, match="valve is stuck"):
        run("three_workers", callback=lambda row: (tmp_path / "trigger").touch())
    assert not list_running_processes(tmp_path)
    assert (tmp_path / "three_workers/checkpoint.msgpack").exists()
    (tmp_path / "trigger").unlink()
    actual = run("three_workers")
    np.testing.assert_array_equal(actual.controller.coefficients, expected.controller.coefficients)
    assert actual.best.fitness == expected.best.fitness


@pytest.mark.slow
def test_uns_improves_on_zero_policy():
    settings = SMALL_SEARCH | {"method": "uns"}
    result = dctjax.run(DRIFT, stop={"evaluations": 400}, **settings)
    zero_policy = make_random_controller(DRIFT, dctjax.Elman(1), size=0)
    assert result.best.fitness > 0.8 * compute_reference_fitness(Drift(), zero_policy, episode_count=20)


@pytest.mark.slow
def test_ctrl_c_during_hang_leaves_checkpoint_and_no_process(tmp_path, environment):
    arguments = [
        "task=gymnasium",
        f"task.source={ENVIRONMENTS_FILE}:Faulty",
        "task.kwargs.fault=hang",
        f"task.kwargs.directory={tmp_path}",
        "task.step_timeout_seconds=1000",
        "stop.iterations=1000000",
        f"out={tmp_path / 'run'}",
    ]
    command = [sys.executable, "-m", "dctjax.train", *arguments]
    # A background job of a shell ignores SIGINT, which a child process would inherit.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, previous_handler)
    try:
        deadline = time.monotonic() + 300
        while not (tmp_path / "run/checkpoint.msgpack").exists() and time.monotonic() < deadline:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        (tmp_path / "trigger").touch()
        while not (tmp_path / "hanging").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)  # The first waits for the iteration to end.
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        error_output = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert "interrupted" in error_output
    assert "Traceback" not in error_output
    assert not list_running_processes(tmp_path)


@pytest.mark.slow
def test_environment_from_file_works_in_every_command(command, tmp_path):
    source = f"task.source={ENVIRONMENTS_FILE}:Drift"
    task = ["task=gymnasium", source, "task.kwargs.length=4"]
    trained = command("train", *task, "network.neurons=1", "stop.iterations=3", "out=run")
    assert "warning" not in trained.stderr
    assert "task.source=" in command("evaluate", "controller=run", status=2).stderr
    command("evaluate", "controller=run", source, "episodes=5", "out=score")
    assert json.loads((tmp_path / "score/result.json").read_text())["episode_steps"] == 4
    command("shrink", "controller=run", source, "stop.iterations=2", "out=small")
    command("export", "controller=small", "out=c")
    assert list((tmp_path / "c").glob("*.c"))


@pytest.mark.slow
def test_example_holds_the_level(capsys):
    runpy.run_path(str(ROOT / "examples/gymnasium_tank.py"), run_name="__main__")
    # A valve that stays half open scores about -30.
    assert float(capsys.readouterr().out.split()[-1]) > -5
