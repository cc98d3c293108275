"""The rollout backend of Gymnasium tasks: the compiled program calls the worker processes."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from dctjax.controller.controller import Controller
from dctjax.controller.registry import COMPONENT_CLASSES
from dctjax.controller.spec import ControllerSpec
from dctjax.controller.stored_task import StoredTaskSpec
from dctjax.envs.actions import Continuous
from dctjax.envs.adapters.gymnasium import Gymnasium
from dctjax.envs.episode import derive_episode_keys
from dctjax.errors import import_extra
from dctjax.networks.base import Weights
from dctjax.parallel.host_callbacks import call_host
from dctjax.parallel.mesh import DeviceMesh
from dctjax.rollout.backend import ColumnBases, RolloutBackend
from dctjax.rollout.batch import RolloutBatch
from dctjax.rollout.host import pool
from dctjax.rollout.host.messages import EpisodeRequest, EpisodeResult, HostPolicy
from dctjax.rollout.host.policies import FloatPolicy, JaxPolicy, NumpyPolicy

EPISODE_STEPS = "episode_steps"
"""The name of the measure that counts an episode's steps."""

_MAX_FLOAT_POLICY_WEIGHTS = 400  # For a larger network, NumPy is faster.
_OUTCOME_COUNT = 2  # the return and EPISODE_STEPS


class HostRollout:
    """Runs the networks of one controller specification in the worker processes."""

    def __init__(self, spec: ControllerSpec) -> None:
        assert isinstance(spec.task, Gymnasium)
        self.task = spec.task
        self._delay = spec.conditions.delay
        self._make_policy = _build_policy_constructor(spec)

    def record_episodes(
        self, weights: Weights, seeds: Sequence[int], max_steps: int | None, input_count: int
    ) -> list[EpisodeResult]:
        """Run an episode per seed of the network with the NumPy `weights`, and record its steps."""
        policy = self._make_policy(weights)
        requests = [
            EpisodeRequest(
                policy=policy,
                seed=seed,
                delay=self._delay,
                max_steps=max_steps,
                recorded_input_count=input_count,
            )
            for seed in seeds
        ]
        return pool.run_episodes(self.task.factory, requests)

    def compute_outcomes(self, weights: Weights, seeds: np.ndarray, episode_mask: np.ndarray) -> np.ndarray:
        """Return the (2, groups, members, episodes) return and step count, and 0 outside the mask.

        Args:
            weights: arrays of shape (..., groups, members). A network with a non-finite weight returns NaN.
            seeds: (groups, episodes).
            episode_mask: (groups, members, episodes).
        """
        outcomes = np.zeros((_OUTCOME_COUNT, *episode_mask.shape))
        is_simulated = episode_mask.copy()
        requests = []
        for group, member in np.argwhere(episode_mask.any(-1)):
            member_weights = {name: array[..., group, member] for name, array in weights.items()}
            if all(np.isfinite(array).all() for array in member_weights.values()):
                policy = self._make_policy(member_weights)
                episode_seeds = seeds[group, episode_mask[group, member]].tolist()
                requests += [EpisodeRequest(policy, seed, self._delay) for seed in episode_seeds]
            else:
                outcomes[:, group, member] = np.nan
                is_simulated[group, member] = False
        results = pool.run_episodes(self.task.factory, requests)
        outcomes[0, is_simulated] = [result.total_reward for result in results]
        outcomes[1, is_simulated] = [result.step_count for result in results]
        return outcomes


@struct.dataclass
class HostBackend(RolloutBackend):
    """Simulates on the host. With several hosts, each runs an equal share of the episodes."""

    rollout: HostRollout = struct.field(pytree_node=False)
    mesh: DeviceMesh = struct.field(pytree_node=False)

    @classmethod
    def from_spec(cls, spec: ControllerSpec, mesh: DeviceMesh, bases: ColumnBases) -> Self:
        return cls(HostRollout(spec), mesh)

    @property
    def task(self) -> Gymnasium:
        return self.rollout.task

    def list_measures(self) -> tuple[str, ...]:
        return (EPISODE_STEPS,)

    def run_episodes(self, batch: RolloutBatch) -> jax.Array:
        episode_indices = jnp.arange(batch.episode_count)
        seeds = jax.vmap(jax.vmap(derive_episode_seed, (None, 0)), (0, None))(batch.keys, episode_indices)
        shape = (*batch.active_mask.shape, batch.episode_count)
        is_active = jnp.broadcast_to(batch.active_mask[..., None], shape)
        shard_indices = jnp.cumsum(is_active).reshape(shape) % self.mesh.lane_shards
        local_shard_index = self.mesh.get_local_shard(jnp.arange(self.mesh.lane_shards))
        local_outcomes = call_host(
            self.rollout.compute_outcomes,
            jax.ShapeDtypeStruct((_OUTCOME_COUNT, *shape), batch.weights.dtype),
            batch.unflatten_weights(batch.weights),
            seeds,
            is_active & (shard_indices == local_shard_index),
        )
        outcomes = self.mesh.gather_shards(local_outcomes).sum(0)  # Only one shard's entry is not 0.
        return outcomes[: batch.outcome_count]


def derive_episode_seed(key: jax.Array, episode_index: jax.Array | int) -> jax.Array:
    """Return the `seed` of `Env.reset` for one of the episodes of `key`. It fits a signed 32-bit integer."""
    start_key, _ = derive_episode_keys(key, episode_index)
    return jax.random.bits(start_key, dtype=jnp.uint32) >> 1


def _build_policy_constructor(spec: ControllerSpec) -> Callable[[Weights], HostPolicy]:
    if type(spec.network) not in COMPONENT_CLASSES["network"]:
        genome = np.zeros(spec.encoding.get_genome_length(spec.count_weights()), np.float32)
        # Only the interface is sent: a worker may lack the registry entry that the task refers to.
        interface = StoredTaskSpec(settings={}, shape=spec.task.shape, actions=spec.task.actions)
        controller = Controller(dataclasses.replace(spec, task=interface), genome)
        pickled_controller = import_extra("cloudpickle", "gymnasium").dumps(controller)
        return lambda weights: JaxPolicy(
            pickled_controller, {name: array[..., None] for name, array in weights.items()}
        )

    actions = spec.task.actions
    action_ranges = None
    if isinstance(actions, Continuous):
        midpoints, half_widths = np.array(actions.ranges(), np.float32).T.copy()
        action_ranges = (midpoints, half_widths)
    input_center, inverse_input_scale = np.array(spec.scaling.to_arrays(spec.task.shape), np.float32)
    make_policy = functools.partial(
        FloatPolicy if spec.count_weights() <= _MAX_FLOAT_POLICY_WEIGHTS else NumpyPolicy,
        network=spec.network,
        input_center=input_center,
        inverse_input_scale=inverse_input_scale,
        action_count=len(actions.names),
        action_ranges=action_ranges,
    )
    return lambda weights: make_policy(
        weights={name: _flatten_columns(array) for name, array in weights.items()}
    )


def _flatten_columns(array: np.ndarray) -> np.ndarray:
    """Return a contiguous vector, or a matrix whose columns are all the axes after the first."""
    return np.ascontiguousarray(array if array.ndim == 1 else array.reshape(len(array), -1), np.float32)
