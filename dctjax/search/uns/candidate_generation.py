"""Generates UNS candidates on the device, from a compact description of a range of consecutive strings."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from dctjax.bitstream.uniform_quantization import split_fields
from dctjax.search.uns.enumeration import Block

_WORD_BITS = 32
_WORD_MASK = 2**_WORD_BITS - 1

# The maxima over all blocks, which a test verifies.
MAX_DUPLICATE_PATTERNS = 21
MAX_DISTINCT_PERIODS = 3  # in one pattern


class CodeRange(NamedTuple):
    """The strings of a block from `start` up to `stop`, exclusive. They differ only in their low word."""

    block: Block
    start: int
    stop: int


class CodeRangeBatch(NamedTuple):
    """Ranges as arrays. The host has applied the high word, so the device needs only 32-bit integers."""

    start: np.ndarray  # (ranges,) the low word of the first string
    length: np.ndarray  # (ranges,)
    neurons: Any  # (ranges,)
    levels: np.ndarray  # (ranges, fields, 2): 2k - (2^width - 1) for a field's high bits k, and 2^width - 1
    fields: np.ndarray  # (ranges, fields, 2): the shift and the mask that extract a field's low bits
    duplicate_tests: np.ndarray  # (ranges, patterns, periods, 3): period, high word >> period, mask

    @classmethod
    def from_ranges(
        cls, ranges: Sequence[CodeRange], row_count: int, field_count: int, dtype: DTypeLike
    ) -> "CodeRangeBatch":
        """Describe `ranges`, padded with empty ranges to `row_count` rows."""
        empty_range = ranges[-1]._replace(stop=ranges[-1].start)
        ranges = [*ranges, *[empty_range] * (row_count - len(ranges))]

        # Consecutive ranges with the same block and high word share their tables.
        tables = []
        group_sizes = []
        table_keys = ((code_range.block, code_range.start >> _WORD_BITS) for code_range in ranges)
        for (block, high_word), group in itertools.groupby(table_keys):
            tables.append(_build_tables(block, high_word, field_count))
            group_sizes.append(len(list(group)))
        levels, fields, duplicate_tests = (
            np.repeat(table, group_sizes, 0) for table in zip(*tables, strict=True)
        )
        return cls(
            start=np.array([code_range.start & _WORD_MASK for code_range in ranges], np.uint32),
            length=np.array([code_range.stop - code_range.start for code_range in ranges], np.uint32),
            neurons=np.array([code_range.block.neurons for code_range in ranges], np.int32),
            levels=levels.astype(dtype),
            fields=fields,
            duplicate_tests=duplicate_tests,
        )

    def generate_candidates(self, size: int, alpha: float | jax.Array) -> tuple[jax.Array, jax.Array]:
        """For one row, return (size, fields) genomes, and the (size,) mask of the unique ones in range."""
        offsets = jnp.arange(size, dtype=jnp.uint32)
        strings = offsets + self.start
        low_bits = (strings[None] >> self.fields[:, :1]) & self.fields[:, 1:]
        unit_values = (self.levels[:, :1] + 2 * low_bits.astype(self.levels.dtype)) / self.levels[:, 1:]

        active_mask = offsets < self.length
        for pattern in self.duplicate_tests:
            mismatches = [((strings >> period) ^ high ^ strings) & mask for period, high, mask in pattern]
            active_mask &= functools.reduce(jnp.bitwise_or, mismatches) != 0
        # Fused into the decoder's transposition, the divisions would be scalar code.
        return jax.lax.optimization_barrier(alpha * unit_values).T, active_mask


@functools.lru_cache(maxsize=256)
def _build_tables(
    block: Block, high_word: int, field_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one row of `levels`, `fields` and `duplicate_tests`, for the strings with this high word."""
    string = high_word << _WORD_BITS
    widths = block.widths
    shifts = [block.bits - end for end in itertools.accumulate(widths)]

    levels = np.tile([0.0, 1.0], (field_count, 1))
    fields = np.zeros((field_count, 2), np.uint32)
    high_values = split_fields(string, widths)
    for index, (value, width, shift) in enumerate(zip(high_values, widths, shifts, strict=True)):
        levels[index] = (2 * value + 1 - 2**width, 2**width - 1)
        if shift < _WORD_BITS:
            fields[index] = (shift, (2**width - 1) & _WORD_MASK)
    return levels, fields, _build_duplicate_tests(block, string, shifts)


def _build_duplicate_tests(block: Block, high_string: int, shifts: list[int]) -> np.ndarray:
    table = np.zeros((MAX_DUPLICATE_PATTERNS, MAX_DISTINCT_PERIODS, 3), np.uint32)
    table[:, 0] = (0, 1, 1)  # a pattern that matches no string
    for row, periods in zip(table, block.list_duplicate_periods(), strict=False):
        # A field has period g if each bit after its first g equals the bit g positions to its left.
        masks = dict.fromkeys(periods, 0)
        for period, width, shift in zip(periods, block.widths, shifts, strict=True):
            masks[period] |= (2 ** (width - period) - 1) << shift
        tests = [(period, high_string >> period, mask) for period, mask in masks.items() if mask]
        has_high_mismatch = any(((shifted ^ high_string) & mask) >> _WORD_BITS for _, shifted, mask in tests)
        if not has_high_mismatch:
            row[:] = 0
            row[: len(tests)] = [
                (period, shifted & _WORD_MASK, mask & _WORD_MASK) for period, shifted, mask in tests
            ]
    return table
