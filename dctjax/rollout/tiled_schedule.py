"""The schedule for tasks whose episodes mostly run to the end: each tile is run once."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from dctjax.parallel.mesh import DeviceMesh
from dctjax.rollout.batch import RolloutBatch
from dctjax.rollout.device_profile import VECTOR_WIDTH, divide_evenly, round_up
from dctjax.rollout.episode_loop import EpisodeRunner

# Overheads, in units of the time of one lane.
_STRIP_OVERHEAD = 16  # starting the loops of a step
_ROW_OVERHEAD = 5  # the noise
_MAX_EXTRA_STRIPS = 8  # More and smaller strips may need less padding.
_MAX_PRESAMPLED_STEPS = 2**20  # steps of `Task.noise`, summed over the rows of a tile


class _Tiling(NamedTuple):
    strip_count: int  # on each device
    row_count: int  # in each strip
    row_width: int

    def estimate_time(self) -> int:
        return self.strip_count * (_STRIP_OVERHEAD + self.row_count * (self.row_width + _ROW_OVERHEAD))


def run_tiled_schedule(runner: EpisodeRunner, batch: RolloutBatch, mesh: DeviceMesh) -> jax.Array:
    """Return the (outcomes, groups, members, episodes) of a batch."""
    _, group_count, member_count = batch.weights.shape
    max_row_count = max(_MAX_PRESAMPLED_STEPS // runner.task.steps, 1)
    strip_count, row_count, row_width = _select_tiling(
        batch, mesh, runner.get_max_strip_size(batch), max_row_count
    )
    max_strips_per_tile = min(runner.get_max_tile_size(batch) // row_width, max_row_count) // row_count
    strips_per_tile = divide_evenly(strip_count, max(max_strips_per_tile, 1))
    index_shape = (mesh.lane_shards, math.ceil(strip_count / strips_per_tile), strips_per_tile, row_count)
    padding = [(0, 0), (0, -member_count % row_width)]
    padded_batch = dataclasses.replace(
        batch,
        # Fused with the decoder's transposition, the padding would take 4 times as long.
        weights=jnp.pad(jax.lax.optimization_barrier(batch.weights), [(0, 0), *padding]),
        active_mask=jnp.pad(batch.active_mask, padding),
    )

    def run_tile(row_indices: jax.Array) -> jax.Array:
        return runner.run_tile(padded_batch, row_indices, row_width, runner.task.steps)[0]

    row_indices = jnp.arange(math.prod(index_shape)).reshape(index_shape)
    shards = mesh.gather_shards(jax.lax.map(run_tile, mesh.get_local_shard(row_indices)))

    rows = jnp.moveaxis(shards, 2, 0).reshape(batch.outcome_count, -1, row_width)
    block_count = math.ceil(member_count / row_width)
    rows = rows[:, : group_count * block_count * batch.episode_count]
    outcomes = rows.reshape(-1, group_count, block_count, batch.episode_count, row_width).swapaxes(-1, -2)
    return outcomes.reshape(-1, group_count, block_count * row_width, batch.episode_count)[
        :, :, :member_count
    ]


def _select_tiling(batch: RolloutBatch, mesh: DeviceMesh, max_strip_size: int, max_row_count: int) -> _Tiling:
    """Return the fastest way to cut a batch into equal strips."""
    _, group_count, member_count = batch.weights.shape

    def list_tilings(row_width: int) -> Iterator[_Tiling]:
        local_row_count = (
            group_count * math.ceil(member_count / row_width) * batch.episode_count / mesh.lane_shards
        )
        min_strip_count = math.ceil(local_row_count / min(max_strip_size // row_width, max_row_count))
        for strip_count in range(min_strip_count, min_strip_count + _MAX_EXTRA_STRIPS + 1):
            row_count = round_up(
                local_row_count / strip_count, VECTOR_WIDTH // math.gcd(row_width, VECTOR_WIDTH)
            )
            yield _Tiling(math.ceil(local_row_count / row_count), row_count, row_width)

    row_widths = {2**power for power in range(max_strip_size.bit_length())}
    row_widths.add(min(member_count, max_strip_size))
    tilings = (tiling for row_width in sorted(row_widths) for tiling in list_tilings(row_width))
    return min(tilings, key=_Tiling.estimate_time)
