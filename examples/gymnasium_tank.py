"""Your own Gymnasium environment: a valve holds the level of a tank whose outflow is unknown.

Run this file, or: python -m dctjax.train task=gymnasium task.source=examples/gymnasium_tank.py:Tank
"""

import math

import gymnasium
import numpy as np

EPISODE_STEPS = 60
MAX_INFLOW = 0.2  # m/s, as a rate of change of the level


class Tank(gymnasium.Env):
    """The reward is minus the distance of the level from its setpoint, in m."""

    dt = 1.0  # s

    def __init__(self, setpoint=1.0):
        self.setpoint = setpoint
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = gymnasium.spaces.Box(0.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(0.5, 1.5) * self.setpoint
        self.drain_coefficient = self.np_random.uniform(0.04, 0.12)
        self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        outflow = self.drain_coefficient * math.sqrt(self.level)
        self.level = max(self.level + self.dt * (MAX_INFLOW * action[0] - outflow), 0)
        self.step_count += 1
        reward = -abs(self.level - self.setpoint)
        return self.get_observation(), reward, False, self.step_count >= EPISODE_STEPS, {}

    def get_observation(self):
        """Return the error of the level, in m."""
        return np.array([self.level - self.setpoint], np.float32)


if __name__ == "__main__":
    import dctjax

    task = dctjax.Gymnasium(Tank, kwargs={"setpoint": 1.2})
    result = dctjax.run(task, network=dctjax.Elman(2), stop={"evaluations": 4000})
    print(f"return {result.best.fitness:.2f}")
