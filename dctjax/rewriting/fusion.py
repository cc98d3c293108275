"""Makes XLA's CPU back end compile the body of a loop into one pass over the lanes.

By default, XLA gives each variable that is used twice a kernel and a buffer of its own, and copies each
variable of a loop's carry separately. It does fuse everything that feeds a single instruction. So the
variables pass through one reduction that changes nothing (x | 0, which the code generator removes), and
are carried as the rows of one array. No compiler flag is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Tree = TypeVar("Tree")

MAX_LOOP_ACCESSES = 220
"""The loads and stores of one fused loop. LLVM does not vectorize one with more than 250."""

MAX_LOOP_STORES = 96
"""The results of one fused loop. From about 100, LLVM keeps the loop of the reduction, and does not vectorize."""

_PACKED_DTYPES = ("bool", "int32", "int64", "float32", "float64")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PackedCarry(Generic[Tree]):
    """A pytree whose leaves of shape (lanes,) are held as the rows of integer arrays."""

    rows: dict[str, jax.Array]  # (variables, lanes) for each word type
    other_leaves: list[jax.Array]
    dtypes: tuple[np.dtype | None, ...] = field(metadata={"static": True})  # None for `other_leaves`
    structure: jax.tree_util.PyTreeDef = field(metadata={"static": True})

    def unpack(self) -> Tree:
        """Return the pytree."""
        rows = {word_type: iter(array) for word_type, array in self.rows.items()}
        other_leaves = iter(self.other_leaves)
        return self.structure.unflatten(
            next(other_leaves) if dtype is None else _from_word(next(rows[_get_word_type(dtype)]), dtype)
            for dtype in self.dtypes
        )


def pack_carry(tree: Tree, is_fused: bool) -> PackedCarry[Tree]:
    """Pack `tree`, whose leaves have the lanes first. Unless `is_fused`, it is only wrapped."""
    leaves, structure = jax.tree.flatten(tree)
    dtypes = tuple(leaf.dtype if is_fused and leaf.ndim == 1 and _has_word(leaf) else None for leaf in leaves)
    pairs = list(zip(leaves, dtypes, strict=True))
    words = force_fusion([_to_word(leaf) for leaf, dtype in pairs if dtype is not None])
    word_types = sorted({word.dtype.name for word in words})  # A fixed order keeps the cache key stable.
    return PackedCarry(
        rows={name: jnp.stack([word for word in words if word.dtype.name == name]) for name in word_types},
        other_leaves=[leaf for leaf, dtype in pairs if dtype is None],
        dtypes=dtypes,
        structure=structure,
    )


def fuse_arrays(values: Sequence[jax.Array | np.ndarray]) -> list[jax.Array]:
    """Return arrays of one shape unchanged, but computed and stored by one fused loop."""
    arrays = [jnp.asarray(value) for value in values]
    words = iter(force_fusion([_to_word(array) for array in arrays if _has_word(array)]))
    return [_from_word(next(words), array.dtype) if _has_word(array) else array for array in arrays]


def fuse_lane_variables(tree: Tree) -> Tree:
    """Apply `fuse_arrays` to the leaves of shape (lanes,)."""
    fused = iter(fuse_arrays([leaf for leaf in jax.tree.leaves(tree) if leaf.ndim == 1]))
    return jax.tree.map(lambda leaf: next(fused) if leaf.ndim == 1 else leaf, tree)


def force_fusion(words: list[jax.Array]) -> tuple[jax.Array, ...]:
    """Return integer arrays of one shape unchanged, but computed and stored by one fused loop."""
    if len(words) > MAX_LOOP_STORES:  # XLA's own, smaller loops are then faster.
        return tuple(words)
    if len(words) <= 1:  # XLA would simplify the reduction of a single array away.
        return jax.lax.optimization_barrier(tuple(words))
    padded = tuple(jnp.broadcast_to(word, (2, *word.shape)) for word in words)
    zeros = tuple(jnp.zeros((), word.dtype) for word in words)
    return jax.lax.reduce(padded, zeros, lambda a, b: tuple(map(jax.lax.bitwise_or, a, b)), (0,))


def _has_word(leaf: jax.Array) -> bool:
    return leaf.dtype.name in _PACKED_DTYPES


def _get_word_type(dtype: np.dtype) -> str:
    return "uint64" if dtype.itemsize == 8 else "uint32"


def _to_word(leaf: jax.Array) -> jax.Array:
    word_type = _get_word_type(leaf.dtype)
    return leaf.astype(word_type) if leaf.dtype == bool else jax.lax.bitcast_convert_type(leaf, word_type)


def _from_word(word: jax.Array, dtype: np.dtype) -> jax.Array:
    return word != 0 if dtype == jnp.bool_ else jax.lax.bitcast_convert_type(word, dtype)
