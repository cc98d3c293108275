import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest

import dctjax
from dctjax.runs.rate_shaping import rank_by_reward_rate


class Walker(gymnasium.Env):
    """Earns 1 per step at rest. Any forward action earns 3 per step, but falls after 10 steps."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.forward_count = 0
        return np.zeros(1), {}

    def step(self, action):
        self.forward_count += action
        return np.zeros(1), 1 + 2 * action, self.forward_count == 10, False, {}


@pytest.mark.parametrize(
    ("fitness", "step_fractions", "evaluations", "expected"),
    [
        ([1000, 400], [1, 0.2], 0, [400, 1000]),  # 400 / 0.2^0.8 is 1,450.
        ([1000, 400], [1, 0.2], 12_000, [1000, 400]),
        ([1000, 200], [1, 0.2], 0, [1000, 200]),  # The rates are equal.
        ([-100, -90, -np.inf], [1, 0.2, 1], 0, [-100, -90, -np.inf]),
    ],
)
def test_fitness_is_reassigned_by_rate(fitness, step_fractions, evaluations, expected):
    assert (
        rank_by_reward_rate(jnp.array(fitness, float), jnp.array(step_fractions), evaluations).tolist()
        == expected
    )


@pytest.mark.slow
def test_search_prefers_rate_first_and_return_last_across_a_resume(tmp_path):
    def run_search(iterations):
        return dctjax.run(
            dctjax.Gymnasium(Walker, steps=50),
            dctjax.SNES(population=256, patience=0, weight_decay=0.5),
            stop={"iterations": iterations},
            validation={"every": 15, "evaluations": 2, "held_out": 2},
            out=tmp_path,
            report=False,
        )

    assert run_search(15).best.fitness == pytest.approx(30)
    assert run_search(60).best.fitness >= 50
