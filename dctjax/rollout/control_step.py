"""One control step of many lanes: observe, evaluate the network, step the task and add the reward."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from dctjax.envs.base import PyTree, Task
from dctjax.envs.episode import observe_state, start_episode, step_episode
from dctjax.networks.base import FactoredMatrix, Network, Weights
from dctjax.networks.jax_ops import JaxOps, choose_memory_layout, is_unrolled
from dctjax.rewriting.dynamics import LaneDynamics, LaneState, rewrite_dynamics
from dctjax.rewriting.fusion import fuse_lane_variables
from dctjax.rollout.backend import ColumnBases
from dctjax.rollout.batch import RolloutBatch

_MIN_SHARING_MEMBERS = 8
_MAX_KERNEL_OPERATIONS = 1000  # On a GPU, a longer step does not share a kernel with its network.


class EpisodeCarry(NamedTuple):
    """What changes from step to step. Every array but those of `hidden_state` has the lanes first."""

    state: LaneState
    hidden_state: PyTree  # with the lanes last
    total_reward: jax.Array
    compensation: jax.Array  # the rounding error of `total_reward` (Kahan summation)
    done: jax.Array


@dataclass(frozen=True)
class ControlStep:
    """Couples a rewritten task and a network."""

    dynamics: LaneDynamics
    action_count: int
    network: Network
    bases: ColumnBases
    is_measured: bool  # whether the last state of each episode is needed
    is_fusible: bool  # whether the whole step needs only elementwise operations and table lookups

    def arrange_weights(self, weights: dict[str, jax.Array]) -> Weights:
        """Convert weight arrays with the lanes last to the form that the step applies fastest."""
        if self.is_fusible or not self.network.factored:
            return weights
        return {
            name: FactoredMatrix(array, self.bases[name])
            if name in self.bases
            else choose_memory_layout(array)
            for name, array in weights.items()
        }

    def init_carry(self, state: PyTree, active_mask: jax.Array) -> EpisodeCarry:
        """Return the carry before the first step. The leaves of the task's `state` have the lanes first."""
        zeros = jnp.zeros(len(active_mask))
        carry = EpisodeCarry(
            state=self.dynamics.split_state(state),
            hidden_state=self.network.init_state(JaxOps(len(active_mask), self.dynamics.targets_cpu)),
            total_reward=zeros,
            compensation=zeros,
            done=~active_mask,
        )
        # On a GPU, each variable that starts at 0 would take a copy.
        return carry if self.dynamics.targets_cpu else fuse_lane_variables(carry)

    def __call__(self, weights: Weights, carry: EpisodeCarry, samples: list[jax.Array]) -> EpisodeCarry:
        """Return the carry after one step. `samples` come from `dynamics.step_shared_state`."""
        lane_count = len(carry.done)
        observation = self.dynamics.observe(carry.state, samples, lane_count)
        hidden_state, outputs = self.network.step(
            JaxOps(lane_count, self.dynamics.targets_cpu), weights, carry.hidden_state, observation
        )
        actions = list(outputs[: self.action_count])
        if not self.dynamics.targets_cpu and self.dynamics.operation_count > _MAX_KERNEL_OPERATIONS:
            # XLA would cut the step elsewhere, and copy the state variables that both kernels read.
            actions = jax.lax.optimization_barrier(actions)
        state, reward, done = self.dynamics.step(carry.state, actions, samples)
        if self.is_measured:
            state = jax.tree.map(functools.partial(_select_lanes, carry.done), carry.state, state)
        term = reward + carry.compensation
        total_reward = jnp.where(carry.done, carry.total_reward, carry.total_reward + term)
        return EpisodeCarry(
            state=state,
            hidden_state=hidden_state,
            total_reward=total_reward,
            compensation=term - (total_reward - carry.total_reward),
            done=carry.done | done,
        )


def build_control_step(
    task: Task, network: Network, bases: ColumnBases, batch: RolloutBatch, targets_cpu: bool
) -> ControlStep:
    """Rewrite the task as far as it admits. Call this outside the episode loop."""

    def start_first_trial(key: jax.Array) -> tuple[PyTree, PyTree]:
        state, noise = start_episode(task, key, key, jnp.int32(0))
        return state, noise.get_step_noise(0)

    state, noise_source = jax.eval_shape(start_first_trial, jax.eval_shape(jax.random.key, 0))
    action_count = len(task.actions.names)
    is_measured = bool(batch.measure_names)
    # Only the tiled schedule puts the members of an episode side by side.
    has_wide_rows = not task.ends_early and batch.active_mask.shape[1] >= _MIN_SHARING_MEMBERS
    dynamics = rewrite_dynamics(
        functools.partial(observe_state, task),
        lambda state, outputs, noise: step_episode(
            task, state, task.actions(outputs, network.action_activation), noise
        ),
        state=state,
        action_count=action_count,
        noise_source=noise_source,
        targets_cpu=targets_cpu,
        needs_full_state=is_measured,
        shares_state=targets_cpu and has_wide_rows,  # On a GPU, it would cost a kernel in each step.
    )
    is_network_unrolled = (
        network.factored and not bases and all(is_unrolled(shape) for _, shape in batch.weight_shapes)
    )
    return ControlStep(
        dynamics=dynamics,
        action_count=action_count,
        network=network,
        bases=bases,
        is_measured=is_measured,
        is_fusible=is_network_unrolled and dynamics.is_fusible,
    )


def _select_lanes(mask: jax.Array, if_true: jax.Array, if_false: jax.Array) -> jax.Array:
    return jnp.where(jnp.expand_dims(mask, range(1, if_true.ndim)), if_true, if_false)
