from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest

import dctjax
from dctjax import SNES, Elman, RandomSearch


@dataclass(frozen=True)
class LastBitTask(dctjax.Task):
    """An action above 0.9 always reaches the goal. One in -0.5..0.9 reaches it if its last bit is set."""

    steps = 1
    goal = 1.0
    deterministic = True
    input_scale = 1.0
    actions = dctjax.Continuous("action")

    def reset(self, key):
        return jnp.zeros(())

    def observe(self, state):
        return state[None]

    def step(self, state, action, noise):
        is_odd = jax.lax.bitcast_convert_type(action[0], jnp.int32) % 2 == 1
        is_odd &= action[0] > -0.5  # Where tanh saturates, no perturbation of the weights changes that bit.
        return action[0], jnp.where(is_odd | (action[0] > 0.9), 1.0, action[0]), True

    def measure(self, state):
        return {"action": state}


@pytest.mark.parametrize(
    "method", [SNES(population=4, sigma=0.3, patience=5), RandomSearch(population=2, alpha=2.0)]
)
def test_search_stops_only_at_a_solution_that_survives_rounding(method):
    result = dctjax.run(LastBitTask(), method, Elman(1), "direct", stop={"evaluations": 50_000}, runs=4)
    for run in result.runs:
        assert (run.solved, run.held_out.survives_rounding) == (True, True)
        assert run.held_out.measures["action"] > 0.8


def test_fragile_controller_is_not_reported_as_solved():
    method = SNES(population=16, sigma=0.01)
    (run,) = dctjax.run(LastBitTask(), method, Elman(1), "direct", stop={"iterations": 1}).runs
    assert (run.fitness, run.held_out.survives_rounding, run.solved) == (1.0, False, False)
    assert run.stopped_by == "iterations"
