"""The policies that worker processes run. Only `JaxPolicy` makes them import JAX."""

import functools
import math
import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dctjax.networks.base import Network, NetworkState, Weights
from dctjax.networks.float_step import FloatStep, make_float_step
from dctjax.networks.numpy_ops import NumpyOps

if TYPE_CHECKING:
    from dctjax.controller.controller import Controller

_OPS = NumpyOps()
_MAX_CACHED_CONTROLLER_COUNT = 8


@dataclass(frozen=True)
class NumpyPolicy:
    """A built-in network with its input scaling and its action space. All arrays are float32."""

    network: Network
    weights: Weights  # vectors and (rows, columns) matrices
    input_center: np.ndarray  # (inputs,)
    inverse_input_scale: np.ndarray  # like `input_center`
    action_count: int
    action_ranges: (
        tuple[np.ndarray, np.ndarray] | None
    )  # (actions,) midpoints and half-widths; None: discrete

    def reset(self) -> NetworkState:
        return self.network.init_state(_OPS)

    def step(self, state: NetworkState, observation: np.ndarray) -> tuple[NetworkState, np.ndarray]:
        inputs = (observation.ravel() - self.input_center) * self.inverse_input_scale
        state, outputs = self.network.step(_OPS, self.weights, state, inputs)
        outputs = outputs[: self.action_count]
        if self.action_ranges is None:
            return state, outputs.argmax()
        midpoints, half_widths = self.action_ranges
        activate = _OPS.tanh if self.network.action_activation == "tanh" else _OPS.clip
        return state, midpoints + half_widths * activate(outputs)


class FloatPolicy(NumpyPolicy):
    """The same in Python floats. A step of a small network takes a third of the time of NumPy's calls."""

    def reset(self) -> list[float]:
        return [0.0] * len(super().reset())

    def step(self, state: list[float], observation: np.ndarray) -> tuple[list[float], np.ndarray]:
        state, outputs = self._float_step(state, observation.ravel().tolist())
        if self.action_ranges is None:
            return state, np.array(outputs.index(max(outputs)))
        midpoints, half_widths = self.action_ranges
        if self.network.action_activation == "tanh":
            outputs = [math.tanh(output) for output in outputs]
        else:
            outputs = [1.0 if output > 1.0 else -1.0 if output < -1.0 else output for output in outputs]
        return state, midpoints + half_widths * np.array(outputs, np.float32)

    @functools.cached_property
    def _float_step(self) -> FloatStep:
        return make_float_step(
            self.network, self.weights, self.input_center, self.inverse_input_scale, self.action_count
        )


@dataclass(frozen=True)
class JaxPolicy:
    """Any other network, such as a Flax module, which each worker compiles once."""

    pickled_controller: bytes  # a `Controller` whose own weights are not used
    weights: Weights  # each with a last axis of 1

    def reset(self) -> NetworkState:
        return _load_controller(self.pickled_controller).reset()

    def step(self, state: NetworkState, observation: np.ndarray) -> tuple[NetworkState, np.ndarray]:
        state, action = _load_controller(self.pickled_controller).policy(self.weights, state, observation)
        return state, np.asarray(action)


@dataclass(frozen=True)
class OpenLoopPolicy:
    """Takes a fixed sequence of actions."""

    actions: np.ndarray  # (steps, ...)

    def reset(self) -> int:
        return 0

    def step(self, step_index: int, observation: np.ndarray) -> tuple[int, np.ndarray]:
        return step_index + 1, self.actions[step_index]


@functools.lru_cache(_MAX_CACHED_CONTROLLER_COUNT)
def _load_controller(pickled_controller: bytes) -> "Controller":
    return pickle.loads(pickled_controller)
