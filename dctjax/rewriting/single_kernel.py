"""Makes XLA's CPU back end compile a function, loops included, into one native function.

By default, a runtime dispatches each kernel of a loop body, and hands independent ones to other threads.
For a few dozen lanes that takes longer than the arithmetic. XLA avoids it for tiny loops by marking their
call with an attribute, which is set here explicitly. A version that ignores it gives the same results.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

from dctjax.rewriting.graph import is_key
from dctjax.rewriting.scalarization import ELEMENTWISE_PRIMITIVES

Argument = TypeVar("Argument")
Result = TypeVar("Result")

IS_SINGLE_KERNEL_VECTORIZED = jax.__version_info__ >= (0, 12)
"""Before, LLVM cannot rule out that the outputs of a fused loop alias, so a loop with many stays scalar."""

# The code generator for such a call cannot reach a library, which products, large reductions, sorts and
# scatters may need.
_SUPPORTED_PRIMITIVES = ELEMENTWISE_PRIMITIVES | {
    *("jit", "while", "scan", "custom_jvp_call", "optimization_barrier", "stage", "iota"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "concatenate", "stack", "unstack", "split"),
    *("slice", "dynamic_slice", "dynamic_update_slice", "gather", "reduce", "reduce_and", "reduce_or"),
}


def call_as_single_kernel(function: Callable[[Argument], Result], argument: Argument) -> Result:
    """Return `function(argument)`, compiled as one kernel if all its primitives permit that.

    The first leaf of the result must be a numeric array that the caller uses.
    """
    closed_jaxpr, result_shapes = jax.make_jaxpr(function, return_shape=True)(argument)
    constant_count = len(closed_jaxpr.consts)
    operands = [*closed_jaxpr.consts, *jax.tree.leaves(argument)]

    def evaluate_jaxpr(operands: list[jax.Array]) -> list[jax.Array]:
        return jax.core.eval_jaxpr(closed_jaxpr.jaxpr, operands[:constant_count], *operands[constant_count:])

    def run_kernel(operands: list[jax.Array]) -> list[jax.Array]:
        first, *others = evaluate_jaxpr(operands)
        return [_add_false_dependency(first, operands), *others]

    if _is_supported(closed_jaxpr.jaxpr) and all(
        operand.size and not is_key(operand) for operand in operands
    ):
        # XLA aborts the process if a parameter of the kernel is unused. The barrier keeps it from
        # replacing a parameter by a constant, and the false dependency keeps every parameter in use.
        results = jax.jit(run_kernel)(jax.lax.optimization_barrier(operands))
        # The attributes go to the call that produces the value.
        results[0] = set_xla_metadata(results[0], xla_cpu_small_call="true", inlineable="false")
    else:
        results = evaluate_jaxpr(operands)
    return jax.tree.unflatten(jax.tree.structure(result_shapes), results)


def _add_false_dependency(value: jax.Array, operands: list[jax.Array]) -> jax.Array:
    """Return `value`, selected by a condition on all `operands` that XLA cannot tell is always true."""
    nonzero_count = sum((operand.ravel()[0] != 0).astype(jnp.uint32) for operand in operands)
    return jnp.where(jax.lax.population_count(nonzero_count) <= 32, value, jnp.zeros_like(value))


def _is_supported(jaxpr: core.Jaxpr) -> bool:
    names = {equation.primitive.name for equation in jaxpr.eqns}
    return names <= _SUPPORTED_PRIMITIVES and all(map(_is_supported, core.subjaxprs(jaxpr)))
