"""Lowers JAX's Threefry hash for a CPU without its loop over the rounds. The random bits are unchanged.

That loop takes about 20 kernels and copies for each use of a key. They lengthen compilation, and make XLA
hand a generation's small kernels from thread to thread. The algorithm is Threefry-2x32-20 of Salmon,
Moraes, Dror and Shaw (2011).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

from dctjax.rewriting.fusion import force_fusion

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_INJECTION_COUNT = 5
_KEY_PARITY = np.uint32(0x1BD11BDA)
# From this size, vector loops gain more than the kernels that flatten the inputs cost.
_MIN_FLATTENED_SIZE = 512


def _hash_counters(*operands: jax.Array) -> list[jax.Array]:
    """Return the two words of the hash. The operands are the two words of the key, then of the counter."""
    shape = jnp.broadcast_shapes(*(operand.shape for operand in operands))
    words = [jnp.broadcast_to(operand, shape) for operand in operands]
    if words[0].size >= _MIN_FLATTENED_SIZE:
        words = jax.lax.optimization_barrier([word.ravel() for word in words])
    keys = (words[0], words[1], words[0] ^ words[1] ^ _KEY_PARITY)
    first, second = words[2] + keys[0], words[3] + keys[1]
    for injection in range(1, _KEY_INJECTION_COUNT + 1):
        for distance in _ROTATIONS[(injection - 1) % 2]:
            first += second
            second = first ^ (second << np.uint32(distance) | second >> np.uint32(32 - distance))
        first += keys[injection % 3]
        second += keys[(injection + 1) % 3] + np.uint32(injection)
    return [word.reshape(shape) for word in force_fusion([first, second])]


CPU_LOWERING_RULES = ((threefry2x32_p, mlir.lower_fun(_hash_counters)),)
"""Overrides for single programs. `mlir.register_lowering` would change every program of the process."""
