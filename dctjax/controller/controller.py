"""A trained controller: inference, size, and transfer to other task settings and conditions."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike

from dctjax.bitstream.uniform_quantization import UNSCode
from dctjax.controller.fixed_point_formats import FixedPointFormats
from dctjax.controller.registry import COMPONENT_CLASSES
from dctjax.controller.resizing import resize_controller
from dctjax.controller.sparse_code import SparseCode
from dctjax.controller.spec import ControllerSpec
from dctjax.controller.stored_task import StoredTaskSpec
from dctjax.controller.task_conditions import check_range_conflicts, check_ranges
from dctjax.controller.task_rebinding import rebind_task
from dctjax.envs.actions import Actions
from dctjax.envs.base import PyTree, TaskSpec, get_uncached_attributes, use_task_precision
from dctjax.envs.conditions import Conditions
from dctjax.errors import InputError
from dctjax.file_io import JSONObject
from dctjax.networks.float_step import FloatStep, make_float_step
from dctjax.networks.jax_ops import JaxOps
from dctjax.settings import check_known_keys, flatten_settings

Array = np.ndarray | jax.Array
Policy = Callable[[Mapping[str, Array], Array, Array], tuple[jax.Array, jax.Array]]

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_FLOAT_STEP_WEIGHTS = 4096  # For a larger network, the compiled JAX step is about as fast.
# From this magnitude, float32 sums may overflow where Python's float64 sums do not.
_MAX_FLOAT_STEP_NORM = 1e18


@dataclass(frozen=True, eq=False)
class Controller:
    """A network of a fixed size, its coefficients, and the task that it was trained on.

    Start each episode with `memory = controller.reset()`, and then call
    `memory, action = controller.step(memory, observation)`. Both work under `jit` and `vmap`.
    """

    spec: ControllerSpec
    coefficients: np.ndarray  # (genome length,)
    target: float | None = None  # the `stop.fitness` of its search, if one was given
    code: UNSCode | SparseCode | None = None  # a bit string that decodes to the coefficients
    fixed_point: FixedPointFormats | None = None  # the formats in which it was tuned, if any
    # The settings given to `on_task`, by dotted name. A range that is added later must not override them.
    task_overrides: Mapping[str, object] = field(default_factory=dict, kw_only=True, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return get_uncached_attributes(self)

    @property
    def neurons(self) -> int:
        """The width of the network."""
        return self.spec.network.width

    @property
    def bits(self) -> int:
        """The description length of the controller, including its input scaling."""
        if isinstance(self.code, SparseCode):
            return len(self.code.text)
        coefficient_bits = len(self.code.text) if self.code else 8 * self.coefficients.nbytes
        return self.spec.scaling.bits + coefficient_bits

    @property
    def goal(self) -> float | None:
        """The fitness at which the controller counts as solving its task."""
        return self.spec.task.goal if self.target is None else self.target

    def get_sizes(self) -> dict[str, int]:
        """Return the numbers of neurons, stored coefficients, weights and bits."""
        if isinstance(self.code, SparseCode):
            coefficient_count = int(np.count_nonzero(self.coefficients))
        else:
            coefficient_count = len(self.coefficients)
        return {
            "neurons": self.neurons,
            "coefficients": coefficient_count,
            "weights": self.spec.count_weights(),
            "bits": self.bits,
        }

    def weights(self) -> dict[str, np.ndarray]:
        """Return the weight arrays of the network by name."""
        weights = self.spec.build_decoder().decode(self.coefficients, self.neurons)
        return {name: weights[name].astype(self.coefficients.dtype) for name in self.spec.layout()}

    def reset(self) -> Array:
        """Return the hidden state at the start of an episode, as a (state size,) array."""
        return self._state_layout[0].copy()

    def step(self, memory: ArrayLike, observation: ArrayLike) -> tuple[Array, Array]:
        """Return the next hidden state and the action, for an unscaled observation of the task.

        If an input or a result is NaN or infinite, return the unchanged state and the neutral action, as
        the exported C does. A small built-in network runs without JAX unless it is given JAX arrays.
        """
        if not _is_traced_or_on_device(observation) and not isinstance(memory, jax.core.Tracer):
            memory = np.asarray(memory)
            observation = np.asarray(observation)
            self._check_shapes(memory.shape, observation.shape)
            if result := self._step_in_floats(memory, observation):
                return result
        with use_task_precision(self.spec.task):
            memory = jnp.asarray(memory)
            observation = jnp.asarray(observation, float)
            self._check_shapes(memory.shape, observation.shape)
            return self.policy(self._device_weights, memory, observation)

    @functools.cached_property
    def policy(self) -> Policy:
        """The jitted form of `step`. Its first argument is the weights, each with a last axis of 1."""
        spec = self.spec
        initial_memory, unflatten_state = self._state_layout

        def step(
            weights: Mapping[str, Array], memory: Array, observation: Array
        ) -> tuple[jax.Array, jax.Array]:
            state = unflatten_state(jnp.asarray(memory, initial_memory.dtype))
            inputs = spec.scaling.normalize(jnp.asarray(observation)).reshape(-1, 1)
            next_state, output_lanes = spec.network.step(JaxOps(1), weights, state, inputs)
            next_memory = ravel_pytree(next_state)[0]
            outputs = jnp.stack([output[0] for output in output_lanes[: len(spec.task.actions.names)]])

            values = jnp.concatenate([observation.ravel(), next_memory.astype(outputs.dtype), outputs])
            is_valid = (abs(values) <= _FLOAT32_MAX).all()
            next_memory = jnp.where(is_valid, next_memory, memory)
            if jnp.issubdtype(memory.dtype, jnp.floating):  # The carry of a `scan` must keep its type.
                next_memory = next_memory.astype(memory.dtype)
            return next_memory, spec.task.actions(
                list(jnp.where(is_valid, outputs, 0)), spec.network.action_activation
            )

        return jax.jit(step)

    def on_task(self, task: TaskSpec | None = None, /, **settings: object) -> "Controller":
        """Return this controller on another instance of its task, with `settings` applied to it.

        A setting replaces a stored range of the same name.

        Raises:
            InputError: if the task has other inputs or actions, or if its action bounds, time step or
                precision differ other than through a setting that is given here.
        """
        new_task = rebind_task(self.spec.task, self.spec.conditions, task, settings)
        overrides = flatten_settings(settings)
        conditions = self.spec.conditions.apply_overrides({"ranges": dict.fromkeys(overrides)})
        spec = dataclasses.replace(self.spec, conditions=conditions)
        task_overrides = {**self.task_overrides, **overrides} if task is None else overrides
        if new_task.shape != spec.task.shape:
            spec, coefficients = resize_controller(spec, self.coefficients, new_task)
            return Controller(spec, coefficients, self.target, task_overrides=task_overrides)
        if isinstance(self.code, UNSCode):
            coefficients = self.code.to_genome(new_task.precision)
        else:
            coefficients = self.coefficients.astype(new_task.precision)
        spec = dataclasses.replace(spec, task=new_task)
        return dataclasses.replace(self, spec=spec, coefficients=coefficients, task_overrides=task_overrides)

    def under(self, conditions: Conditions | Mapping[str, object] | None) -> "Controller":
        """Return this controller with another action delay or other ranges of task settings."""
        new_conditions = self.spec.conditions.apply_overrides(conditions)
        controller = dataclasses.replace(self, spec=dataclasses.replace(self.spec, conditions=new_conditions))
        if set(new_conditions.ranges) <= set(self.spec.conditions.ranges):
            return controller
        check_range_conflicts(self.task_overrides, new_conditions)
        task = self.spec.task
        if isinstance(task, StoredTaskSpec) and task.needs_source:  # `load_task` completes the check.
            field_names = [name.partition(".")[0] for name, _ in new_conditions.ranges]
            check_known_keys(field_names, task.settings, "conditions.ranges")
            return controller
        return controller.load_task()

    def load_task(self) -> "Controller":
        """Return this controller ready to be scored: its task is imported and its ranges are checked."""
        controller = self.on_task() if isinstance(self.spec.task, StoredTaskSpec) else self
        check_ranges(controller.spec.task, controller.spec.conditions)
        return controller

    def to_dict(self) -> JSONObject:
        """Return the content of the controller's file."""
        from dctjax.controller.serialization import serialize_controller  # That module imports this one.

        return serialize_controller(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the controller to a JSON file."""
        from dctjax.controller.serialization import save_controller

        save_controller(self, path)

    def _check_shapes(self, memory_shape: tuple[int, ...], observation_shape: tuple[int, ...]) -> None:
        expected_memory_shape, expected_observation_shape = self._argument_shapes
        if observation_shape != expected_observation_shape:
            raise InputError(
                f"observation must have shape {expected_observation_shape}, not {observation_shape}"
            )
        if memory_shape != expected_memory_shape:
            raise InputError(
                f"memory must have shape {expected_memory_shape}, as reset returns it, not {memory_shape}"
            )

    def _step_in_floats(self, memory: np.ndarray, observation: np.ndarray) -> tuple[Array, Array] | None:
        """Return the result of `step`, or None if it needs JAX."""
        if self._float_step is None:
            return None
        actions, dtype = self._output_format
        inputs = observation.ravel().tolist()
        next_memory, outputs = self._float_step(memory.tolist(), inputs)
        if math.hypot(*inputs, *next_memory, *outputs) < _MAX_FLOAT_STEP_NORM:
            return np.array(next_memory, dtype), actions.convert_floats(
                outputs, dtype, self.spec.network.action_activation
            )
        if all(abs(value) <= _FLOAT32_MAX for value in inputs):
            return None
        return memory, actions.convert_floats([0.0] * len(outputs), dtype)

    @functools.cached_property
    def _float_step(self) -> FloatStep | None:
        is_built_in = type(self.spec.network) in COMPONENT_CLASSES["network"]
        if not is_built_in or self.spec.count_weights() > _MAX_FLOAT_STEP_WEIGHTS:
            return None
        task = self.spec.task
        scaling = self.spec.scaling.to_arrays(task.shape)
        return make_float_step(self.spec.network, self.weights(), *scaling, len(task.actions.names))

    @functools.cached_property
    def _argument_shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self._state_layout[0].shape, self.spec.task.shape

    @functools.cached_property
    def _output_format(self) -> tuple[Actions, np.dtype]:
        return self.spec.task.actions, np.dtype(self.spec.task.precision)

    @functools.cached_property
    def _state_layout(self) -> tuple[np.ndarray, Callable[[jax.Array], PyTree]]:
        """The flat initial state, and the function that restores the network's own structure."""
        with use_task_precision(self.spec.task), jax.ensure_compile_time_eval():
            initial_memory, unflatten_state = ravel_pytree(self.spec.network.init_state(JaxOps(1)))
        return np.asarray(initial_memory), unflatten_state

    @functools.cached_property
    def _device_weights(self) -> dict[str, jax.Array]:
        with jax.ensure_compile_time_eval():
            return {name: jnp.asarray(array[..., None]) for name, array in self.weights().items()}


def _is_traced_or_on_device(value: object) -> bool:
    if type(value) is np.ndarray:  # The common case, which the slower tests below would dominate.
        return False
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))
