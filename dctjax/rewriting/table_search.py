"""Replaces the binary search of a short table, as in `jnp.interp`, by comparisons with all its entries.

Each round of a binary search is a gather, which a CPU performs lane by lane.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from dctjax.rewriting.graph import make_variable

_MAX_COMPARISON_COUNT = 64


def expand_table_search(equation: core.JaxprEqn) -> core.ClosedJaxpr | None:
    """Return a jaxpr without gathers if `equation` is a small call of `jnp.searchsorted`, and otherwise None."""
    if equation.params.get("name") != "searchsorted" or len(equation.invars) != 2:
        return None
    search = equation.params["jaxpr"]
    table, values = map(make_variable, search.in_avals)
    is_from_jax = "lax_numpy.py" in search.jaxpr.debug_info.func_src_info
    is_unbatched = len(table.shape) == 1 and len(values.shape) <= 1  # `vmap` may add and reorder axes.
    if not is_from_jax or not is_unbatched or not 0 < table.size * values.size <= _MAX_COMPARISON_COUNT:
        return None
    # The jaxpr holds the argument `side` in a form that varies by version, so it is inferred from a tie.
    with jax.ensure_compile_time_eval():
        (indices,) = core.jaxpr_as_fun(search)(
            *(np.zeros(each.shape, each.dtype) for each in (table, values))
        )
    precedes = jnp.less if np.asarray(indices).any() else jnp.less_equal

    def count_entries(table: jax.Array, values: jax.Array) -> jax.Array:
        """NaN precedes no entry, so it sorts last."""
        pairs = jnp.broadcast_arrays(values[..., None], table)
        return (len(table) - precedes(*pairs).sum(-1)).astype(indices.dtype)

    return jax.make_jaxpr(count_entries)(*search.in_avals)
