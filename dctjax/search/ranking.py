"""Rank-based fitness shaping."""

import reprlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from dctjax.errors import InputError

_MAX_PAIRWISE_SIZE = 256  # up to this population, comparing all pairs is faster than XLA's sort
_BLOCK_COUNT = 8


def parse_fitness(fitness: ArrayLike) -> tuple[jax.Array, jax.Array | np.float64]:
    """Return (population,) keys that sort exactly as `fitness` does, and the maximum fitness.

    NaN and ±inf count as -inf. Values on the host are ranked there, because JAX would round them to
    32 bits, and their maximum is a NumPy scalar.
    """
    is_on_device = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(fitness))
    message = "fitness must be a vector of at least 2 real numbers, not"
    try:
        values = jnp.asarray(fitness) if is_on_device else np.asarray(fitness)
    except (TypeError, ValueError) as error:
        raise InputError(f"{message} {reprlib.repr(fitness)}") from error
    is_float = jnp.issubdtype(values.dtype, jnp.floating)
    if values.ndim != 1 or len(values) < 2 or not (is_float or values.dtype.kind in "biu"):
        raise InputError(f"{message} an array of shape {values.shape} and dtype {values.dtype}")

    if isinstance(values, jax.Array):
        keys = jnp.where(jnp.isfinite(values), values, -jnp.inf) if is_float else values
        return keys, keys.max()
    if is_float:
        values = np.where(np.isfinite(values), values, -np.inf)
    dense_ranks = np.unique(values, return_inverse=True)[1]
    return jnp.asarray(dense_ranks), np.float64(values.max())


def compute_rank_utilities(fitness: jax.Array) -> jax.Array:
    """Return the (population,) utility of each value's rank. They sum to 0, and ties get their mean.

    Rank k of λ, from 1 for the best, has max(0, ln(λ/2 + 1) − ln k), normalized to sum to 1, minus 1/λ.
    """
    size = len(fitness)
    weights = np.maximum(0, np.log(size / 2 + 1) - np.log(np.arange(1, size + 1)))
    rank_utilities = weights / weights.sum() - 1 / size
    cumulative = jnp.asarray([0, *rank_utilities.cumsum()[:-1], 0])
    if size <= _MAX_PAIRWISE_SIZE:
        greater_count = sum_rows((fitness[:, None] > fitness[None]).astype(int))
        greater_equal_count = sum_rows((fitness[:, None] >= fitness[None]).astype(int))
    else:
        ascending = jnp.sort(fitness)
        greater_count = size - jnp.searchsorted(ascending, fitness, "right")
        greater_equal_count = size - jnp.searchsorted(ascending, fitness, "left")
    tie_count = greater_equal_count - greater_count
    tie_utilities = (cumulative[greater_equal_count] - cumulative[greater_count]) / tie_count
    return jnp.where(tie_count == 1, jnp.asarray(rank_utilities)[greater_count], tie_utilities)


def sum_rows(terms: jax.Array) -> jax.Array:
    """Return `terms.sum(0)` of a matrix."""

    def add_blocks(terms: jax.Array) -> jax.Array:
        """On a CPU, XLA runs a long sum or a product as scalar code or in a thread pool. Both take longer."""
        padded = jnp.pad(terms, [(0, -len(terms) % _BLOCK_COUNT), (0, 0)])
        return jax.lax.optimization_barrier(sum(jnp.split(padded, _BLOCK_COUNT))).sum(0)

    return jax.lax.platform_dependent(terms, cpu=add_blocks, default=lambda terms: terms.sum(0))
