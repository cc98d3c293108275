"""Runs the episodes of one tile of lanes. The loops nest as follows.

chunk of steps    its noise is sampled for the whole tile, which bounds the memory
strip of lanes    on a CPU, as many as keep their weights in the L1 cache; otherwise the whole tile
block of steps    after it, a strip whose lanes are all done is left
step
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from dctjax.envs.base import PyTree, Task
from dctjax.envs.episode import EpisodeNoise, compute_measures, derive_episode_keys, start_episode
from dctjax.rewriting.fusion import PackedCarry, pack_carry
from dctjax.rewriting.single_kernel import IS_SINGLE_KERNEL_VECTORIZED, call_as_single_kernel
from dctjax.rollout.batch import RolloutBatch
from dctjax.rollout.control_step import ControlStep, EpisodeCarry
from dctjax.rollout.device_profile import VECTOR_WIDTH, DeviceProfile, divide_evenly, round_up

_MAX_STRIP_VALUES = 8192  # weights and inputs, summed over the lanes: 32 kB of float32
_MAX_STRIP_SIZE = 128  # lanes
_MAX_UNROLLED_OPERATIONS = 500  # A second copy of a larger step takes too long to compile.


class _PackedEpisode(NamedTuple):
    """An `EpisodeCarry` as loops carry it. The hidden state is updated in place, which packing would prevent."""

    variables: PackedCarry[EpisodeCarry]
    hidden_state: PyTree
    shared_state: list[jax.Array]  # (rows, ...)

    @classmethod
    def from_carry(
        cls, carry: EpisodeCarry, shared_state: list[jax.Array], is_fused: bool
    ) -> "_PackedEpisode":
        return cls(pack_carry(carry._replace(hidden_state=None), is_fused), carry.hidden_state, shared_state)

    def unpack_carry(self) -> EpisodeCarry:
        return self.variables.unpack()._replace(hidden_state=self.hidden_state)


_Progress = tuple[jax.Array, _PackedEpisode]  # the index of the next step, and the carry before it


class _Strip(NamedTuple):
    """The inputs of one strip for one chunk of steps."""

    block_indices: jax.Array  # (rows,) which block of members each row holds
    samples: list[jax.Array]  # (rows, steps, ...)
    carry: _PackedEpisode


@dataclass(frozen=True)
class EpisodeRunner:
    """Runs tiles for a schedule."""

    task: Task
    control_step: ControlStep
    profile: DeviceProfile

    @property
    def _allows_single_kernel(self) -> bool:
        return self.profile.is_cpu and self.control_step.is_fusible

    @property
    def _uses_strips(self) -> bool:
        """Strips are small, so they pay only where no runtime dispatches the kernels of a step."""
        return self._allows_single_kernel and IS_SINGLE_KERNEL_VECTORIZED

    @property
    def _steps_per_iteration(self) -> int:
        """With two, a GPU alternates between two buffers in place of copying the state in each step."""
        is_small = self.control_step.dynamics.operation_count <= _MAX_UNROLLED_OPERATIONS
        return 2 if not self.profile.is_cpu and self.control_step.is_fusible and is_small else 1

    def get_max_tile_size(self, batch: RolloutBatch) -> int:
        """Return the number of lanes that fit a core's L2 cache, or an accelerator's memory."""
        return self._fit_lanes(batch, self.profile.max_tile_values, self.profile.max_tile_size)

    def get_max_strip_size(self, batch: RolloutBatch) -> int:
        """Return the number of lanes that may take a step together."""
        if not self._uses_strips:
            return self.get_max_tile_size(batch)
        return self._fit_lanes(batch, _MAX_STRIP_VALUES, _MAX_STRIP_SIZE)

    def _fit_lanes(self, batch: RolloutBatch, max_values: int, max_size: int) -> int:
        values_per_lane = len(batch.weights) + math.prod(self.task.shape)
        return round_up(min(max_size, max_values // values_per_lane + 1), VECTOR_WIDTH)

    def run_tile(
        self, batch: RolloutBatch, row_indices: jax.Array, row_width: int, horizon: jax.Array | int
    ) -> tuple[jax.Array, jax.Array]:
        """Run until every active lane is done, or for at least `horizon` steps.

        A row is `row_width` adjacent members of a group in one episode, so its lanes share their first
        state and their noise. Rows are numbered by group, then members, then episode.

        Args:
            batch: the networks, whose number of members is a multiple of `row_width`.
            row_indices: (strips, rows) the rows of the tile. An index past the last gives inactive lanes.
            row_width: the number of lanes in a row.
            horizon: at most the task's `steps`.

        Returns:
            The (outcomes, lanes) return and measures, and (lanes,) whether the episode has ended.
        """
        _, group_count, member_count = batch.weights.shape
        block_indices, episode_indices = jnp.divmod(row_indices, batch.episode_count)
        active_mask = jnp.take(
            batch.active_mask.reshape(-1, row_width), block_indices, axis=0, fill_value=False
        )
        group_indices = jnp.minimum(block_indices // (member_count // row_width), group_count - 1)
        states, noise = jax.vmap(self._start_row)(batch.keys[group_indices.ravel()], episode_indices.ravel())
        chunk_length = self._get_chunk_length(row_indices.size)

        def init_strip(states: PyTree, active_mask: jax.Array) -> _PackedEpisode:
            carry = self.control_step.init_carry(_repeat_rows(states, row_width), active_mask.ravel())
            shared_state = self.control_step.dynamics.select_shared_state(states)
            return _PackedEpisode.from_carry(carry, shared_state, self.profile.is_cpu)

        def run_chunk(progress: _Progress) -> _Progress:
            start, carries = progress
            end = jnp.minimum(start + chunk_length, horizon)
            samples = self._sample_chunk(noise, start + jnp.arange(chunk_length, dtype=start.dtype))
            strips = _Strip(block_indices, _split_first_axis(samples, row_indices.shape), carries)
            return end, self._map_strips(
                functools.partial(self._run_strip, batch, row_width, start, end), strips, row_width
            )

        def is_unfinished(progress: _Progress) -> jax.Array:
            start, carries = progress
            return (start < horizon) & ~jax.vmap(lambda packed: packed.unpack_carry().done)(carries).all()

        progress = (
            jnp.int32(0),
            jax.vmap(init_strip)(_split_first_axis(states, row_indices.shape), active_mask),
        )
        if chunk_length >= self.task.steps:
            _, carries = run_chunk(progress)
        else:
            _, carries = jax.lax.while_loop(is_unfinished, run_chunk, progress)
        last = _merge_first_axes(jax.vmap(PackedCarry.unpack)(carries.variables))
        return self._collect_outcomes(last, batch.measure_names), last.done | (horizon >= self.task.steps)

    def _start_row(self, key: jax.Array, episode_index: jax.Array) -> tuple[PyTree, EpisodeNoise]:
        return start_episode(
            self.task, *derive_episode_keys(key, episode_index), episode_index % self.task.trials
        )

    def _collect_outcomes(self, last: EpisodeCarry, measure_names: tuple[str, ...]) -> jax.Array:
        outcomes = [last.total_reward]
        if measure_names:
            states = self.control_step.dynamics.merge_state(last.state)
            measures = jax.vmap(functools.partial(compute_measures, self.task))(states)
            outcomes += [measures[name] for name in measure_names]
        return jnp.stack(outcomes, dtype=last.total_reward.dtype)

    def _get_chunk_length(self, row_count: int) -> int:
        values_per_step = row_count * self.control_step.dynamics.count_noise_values()
        if not values_per_step:
            return self.task.steps
        max_length = min(self.profile.max_chunk_length, self.profile.max_chunk_values // values_per_step)
        length = divide_evenly(self.task.steps, max(max_length, 1))
        return length if self.profile.is_cpu else round_up(length, self._get_block_length())

    def _get_block_length(self) -> int:
        length = divide_evenly(self.task.steps, self.profile.max_block_length)
        return round_up(length, self._steps_per_iteration)

    def _sample_chunk(self, noise: EpisodeNoise, step_indices: jax.Array) -> list[jax.Array]:
        """Return the (rows, steps, ...) samples. One flat batch axis gives the generator long vectors."""
        sources = jax.vmap(lambda noise: jax.vmap(noise.get_step_noise)(step_indices))(noise)
        samples = jax.vmap(self.control_step.dynamics.sample_noise)(_merge_first_axes(sources))
        return _split_first_axis(samples, (len(noise.key), len(step_indices)))

    def _map_strips(
        self, run_strip: Callable[[_Strip], _PackedEpisode], strips: _Strip, row_width: int
    ) -> _PackedEpisode:
        def run_strips(strips: _Strip) -> _PackedEpisode:
            if len(strips.block_indices) > 1:
                return jax.lax.map(run_strip, strips)
            return jax.tree.map(
                lambda leaf: leaf[None], run_strip(jax.tree.map(lambda leaf: leaf[0], strips))
            )

        # For a narrow tile, dispatching kernels takes longer than even scalar arithmetic.
        is_narrow = strips.block_indices.size * row_width <= VECTOR_WIDTH
        if self._uses_strips or (self._allows_single_kernel and is_narrow):
            return call_as_single_kernel(run_strips, strips)
        return run_strips(strips)

    def _run_strip(
        self, batch: RolloutBatch, row_width: int, start: jax.Array, end: jax.Array, strip: _Strip
    ) -> _PackedEpisode:
        """Run the steps from `start` to `end`, or until all lanes are done."""
        weight_count = len(batch.weights)
        weight_blocks = batch.weights.reshape(weight_count, -1, row_width)
        flat_weights = jnp.take(weight_blocks, strip.block_indices, axis=1, mode="clip").reshape(
            weight_count, -1
        )
        weights = self.control_step.arrange_weights(batch.unflatten_weights(flat_weights))
        is_cpu = self.profile.is_cpu
        # On a GPU, a slice is free inside the step's kernel, and a kernel of its own outside.
        slices_weights_in_step = not is_cpu and self.control_step.is_fusible
        block_length = self._get_block_length()

        def run_step(step_index: jax.Array, packed: _PackedEpisode) -> _PackedEpisode:
            row_samples = [
                jax.lax.dynamic_index_in_dim(
                    array, step_index - start, 1, keepdims=False, allow_negative_indices=False
                )
                for array in strip.samples
            ]
            shared_state, row_samples = self.control_step.dynamics.step_shared_state(
                packed.shared_state, row_samples
            )
            samples = _repeat_rows(row_samples, row_width)
            # Fused into the step, the expansion of several rows would be a scalar gather.
            if is_cpu and len(strip.block_indices) > 1:
                samples = jax.lax.optimization_barrier(samples)
            step_weights = batch.unflatten_weights(flat_weights) if slices_weights_in_step else weights
            carry = self.control_step(step_weights, packed.unpack_carry(), samples)
            if not is_cpu:  # The last block may extend past the last step.
                carry = carry._replace(done=carry.done | (step_index + 1 >= self.task.steps))
            return _PackedEpisode.from_carry(carry, shared_state, is_cpu)

        def run_block(progress: _Progress) -> _Progress:
            first, packed = progress
            if is_cpu:
                last = jnp.minimum(first + block_length, end)
                return last, jax.lax.fori_loop(first, last, run_step, packed)
            # On a GPU, a loop of unknown length synchronizes with the host in every iteration.
            packed = jax.lax.fori_loop(
                0,
                block_length,
                lambda offset, packed: jax.lax.optimization_barrier(run_step(first + offset, packed)),
                packed,
                unroll=self._steps_per_iteration,
            )
            return first + block_length, packed

        def is_unfinished(progress: _Progress) -> jax.Array:
            step_index, packed = progress
            return (step_index < end) & ~packed.unpack_carry().done.all()

        return jax.lax.while_loop(is_unfinished, run_block, (start, strip.carry))[1]


def _repeat_rows(tree: PyTree, row_width: int) -> PyTree:
    """Expand the first axis of each leaf from the rows to the lanes."""
    return jax.tree.map(lambda rows: jnp.repeat(rows, row_width, 0), tree)


def _split_first_axis(tree: PyTree, sizes: tuple[int, ...]) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.reshape(*sizes, *leaf.shape[1:]), tree)


def _merge_first_axes(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), tree)
