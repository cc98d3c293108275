"""The implementation of `NetworkOps` in JAX, for many lanes at once."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dctjax.networks.base import FactoredMatrix, Vector
from dctjax.rewriting.fusion import MAX_LOOP_ACCESSES, fuse_arrays
from dctjax.rewriting.single_kernel import IS_SINGLE_KERNEL_VECTORIZED
from dctjax.rewriting.vector_math import VECTOR_FUNCTIONS

# Small products are unrolled into elementwise operations, which XLA fuses into one loop over the lanes.
_MAX_UNROLLED_ROWS = 4
_MAX_UNROLLED_COLUMNS = 96
_MAX_CHAIN_LENGTH = 20  # A longer sum is split into independent parts, which the processor overlaps.
_MAX_LISTED_CPU_ROWS = 16
_MAX_UNROLLED_CPU_WEIGHTS = 256  # Beyond, a loop over the rows is as fast, and compiles faster.
_MIN_BATCH_MAJOR_COLUMNS = 48  # From this length, a row fills the vector registers better than the lanes do.


class BatchMajorMatrix(NamedTuple):
    """A matrix with long rows, stored so that each row of a lane is contiguous."""

    values: jax.Array  # (lanes, rows, columns)


Matrix = jax.Array | BatchMajorMatrix | FactoredMatrix
_Terms = Sequence[tuple[jax.Array, Vector]]  # (..., columns, lanes) matrices, each with its vector


def choose_memory_layout(array: jax.Array) -> jax.Array | BatchMajorMatrix:
    """Return a (rows, ..., lanes) array in the form that `JaxOps.affine` applies fastest."""
    matrix = array.reshape(len(array), -1, array.shape[-1])
    return (
        BatchMajorMatrix(jnp.moveaxis(matrix, -1, 0))
        if matrix.shape[1] >= _MIN_BATCH_MAJOR_COLUMNS
        else array
    )


def is_unrolled(shape: tuple[int, ...]) -> bool:
    """Return whether `JaxOps.affine` applies a matrix of this shape with elementwise operations only."""
    return math.prod(shape[1:]) <= _MAX_UNROLLED_COLUMNS


@dataclass(frozen=True)
class JaxOps:
    """Values, and weights other than a `BatchMajorMatrix`, have the lanes as their last axis."""

    lane_count: int
    targets_cpu: bool = False  # whether to apply the rewrites for XLA's CPU back end, which have no gradient

    @property
    def _max_listed_rows(self) -> int:
        """A longer vector is one (values, lanes) array. Listed values take a loop each, which must be cheap."""
        has_cheap_loops = self.targets_cpu and IS_SINGLE_KERNEL_VECTORIZED
        return _MAX_LISTED_CPU_ROWS if has_cheap_loops else _MAX_UNROLLED_ROWS

    def zeros(self, size: int) -> Vector:
        return (
            [jnp.zeros(self.lane_count)] * size
            if size <= self._max_listed_rows
            else jnp.zeros((size, self.lane_count))
        )

    def concatenate_vectors(self, *vectors: Vector) -> Vector:
        if sum(map(len, vectors)) <= _MAX_UNROLLED_COLUMNS:
            return [value for vector in vectors for value in vector]
        return jnp.concatenate([self.stack_vector(vector) for vector in vectors])

    def stack_vector(self, vector: Vector) -> jax.Array:
        """Return a vector as one (values, lanes) array."""
        if isinstance(vector, jax.Array):
            return vector
        return jnp.stack([jnp.broadcast_to(value, self.lane_count) for value in vector])

    def affine(self, terms: Sequence[tuple[Matrix, Vector]], bias: jax.Array | None = None) -> Vector:
        lane_minor_terms = []
        for matrix, vector in terms:
            if isinstance(matrix, FactoredMatrix):
                matrix, vector = matrix.cells, self._project_vector(matrix.bases, vector)
            if isinstance(matrix, BatchMajorMatrix):
                product = _multiply_batch_major(matrix.values, self.stack_vector(vector))
                bias = product if bias is None else bias + product
            else:
                lane_minor_terms.append((matrix.reshape(len(matrix), -1, self.lane_count), vector))
        row_count = len(lane_minor_terms[0][0] if bias is None else bias)
        weight_count = row_count * sum(len(vector) for _, vector in lane_minor_terms)
        is_listed = row_count <= self._max_listed_rows
        if row_count <= _MAX_UNROLLED_ROWS or (is_listed and weight_count <= _MAX_UNROLLED_CPU_WEIGHTS):
            return self._sum_each_row(lane_minor_terms, bias, row_count)
        total = self._sum_all_rows(lane_minor_terms, bias)
        return list(total) if is_listed else total

    def map_elements(self, function: Callable[..., jax.Array], *vectors: Vector) -> Vector:
        if isinstance(vectors[0], jax.Array):
            return function(*vectors)
        return [function(*values) for values in zip(*vectors, strict=True)]

    def tanh(self, value: jax.Array) -> jax.Array:
        if self.targets_cpu and value.dtype == jnp.float32:
            return VECTOR_FUNCTIONS["tanh"](value)
        return jnp.tanh(value)

    def relu(self, value: jax.Array) -> jax.Array:
        return jnp.maximum(value, 0)

    def clip(self, value: jax.Array) -> jax.Array:
        return jnp.clip(value, -1, 1)

    def _sum_each_row(self, terms: _Terms, bias: jax.Array | None, row_count: int) -> list[jax.Array]:
        """On a CPU, a loop stores several sums: with their activations, its dependency chains would be too long."""
        sums = [
            self._sum_columns(
                [(matrix[row], vector) for matrix, vector in terms], None if bias is None else bias[row]
            )
            for row in range(row_count)
        ]
        if not self.targets_cpu:
            return sums
        column_count = sum(len(vector) for _, vector in terms)
        max_loop_rows = max((MAX_LOOP_ACCESSES - column_count) // (column_count + 2), 1)
        groups = np.array_split(np.arange(row_count), math.ceil(row_count / max_loop_rows))
        return [total for rows in groups for total in fuse_arrays([sums[row] for row in rows])]

    def _sum_all_rows(self, terms: _Terms, bias: jax.Array | None) -> jax.Array:
        """On a CPU, the vectors are stored first, since XLA would compute them again for each row."""
        if not self.targets_cpu:
            return self._sum_columns(terms, bias)
        stored = [(matrix, jax.lax.optimization_barrier(vector)) for matrix, vector in terms]
        return fuse_arrays([self._sum_columns(stored, bias)])[0]

    def _sum_columns(self, terms: _Terms, bias: jax.Array | None) -> jax.Array:
        """Return the sum of the matrices times their vectors, plus `bias`."""
        products = []
        for matrix, vector in terms:
            if len(vector) > _MAX_UNROLLED_COLUMNS:
                products.append((matrix * jnp.broadcast_to(self.stack_vector(vector), matrix.shape)).sum(-2))
            else:
                pairs = zip(jnp.unstack(matrix, axis=-2), vector, strict=True)
                products += [column * jnp.broadcast_to(value, column.shape) for column, value in pairs]
        if bias is not None:
            products.append(bias)
        partial_sums = [
            functools.reduce(operator.add, products[start : start + _MAX_CHAIN_LENGTH])
            for start in range(0, len(products), _MAX_CHAIN_LENGTH)
        ]
        return functools.reduce(operator.add, partial_sums)

    def _project_vector(self, bases: Sequence[jax.Array], vector: Vector) -> jax.Array:
        """Return the (frequencies, lanes) coefficients of a vector in the product of the bases."""
        # An image is rendered lane by lane. With the lanes first and the last axis contracted first, no pixel moves.
        values = self.stack_vector(vector).T.reshape(self.lane_count, *(len(basis) for basis in bases))
        for axis, basis in reversed(list(enumerate(bases, 1))):
            values = jnp.moveaxis(jnp.tensordot(values, basis, (axis, 0)), -1, axis)
        return values.reshape(self.lane_count, -1).T


def _multiply_batch_major(matrices: jax.Array, values: jax.Array) -> jax.Array:
    """Multiply (lanes, rows, columns) matrices by (columns, lanes) values."""
    # For several rows, the reduction is 3 times as fast as a batched product from JAX 0.12 on, and slower before.
    if matrices.shape[1] == 1 or jax.__version_info__ < (0, 12):
        return jnp.einsum("lrc,cl->rl", matrices, values, precision="highest")
    return (matrices * values.T[:, None]).sum(-1).T
