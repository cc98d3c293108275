"""Early in a search on a Gymnasium task, ranks episodes by their reward per step more than by their return.

Where each step earns a bonus for survival, as in MuJoCo's locomotion tasks, standing still is a wide local
optimum. Mania, Guy and Recht (2018) subtract the bonus, which requires knowing it. Here a positive return is
divided by steps^exponent instead. The exponent is below 1, so at an equal rate the longer episode still
wins. It decays to 0, so the search ends on the task's own objective.
"""

import jax
import jax.numpy as jnp

from dctjax.envs.adapters.gymnasium import Gymnasium
from dctjax.runs.config import RunConfig
from dctjax.search.snes import SNES

_FIRST_DEFAULTS_VERSION = 3  # An older run resumes without shaping.
_MAX_EXPONENT = 0.8
_DECAY_EVALUATIONS = (6000, 12_000)  # The exponent falls linearly between these counts.
_MIN_STEP_FRACTION = 0.02  # A shorter episode counts as this fraction of the limit.


def uses_rate_shaping(config: RunConfig) -> bool:
    """Return whether the job is SNES from scratch on a Gymnasium task, whose scores select no controller."""
    is_from_scratch = (
        isinstance(config.method, SNES)
        and not config.initial
        and config.defaults_version >= _FIRST_DEFAULTS_VERSION
    )
    return is_from_scratch and isinstance(config.spec.task, Gymnasium) and not config.spec.deterministic


def rank_by_reward_rate(fitness: jax.Array, step_fractions: jax.Array, evaluations: jax.Array) -> jax.Array:
    """Return the values of `fitness`, reassigned to the members in the order of their shaped fitness.

    The set of values is unchanged, so the decay of the exponent does not look like a stalled search.

    Args:
        fitness: (members,).
        step_fractions: (members,) the mean length of each member's episodes, divided by the task's `steps`.
        evaluations: how many the search has spent.
    """
    exponent = jnp.interp(evaluations, jnp.array(_DECAY_EVALUATIONS), jnp.array([_MAX_EXPONENT, 0]))
    divisors = jnp.maximum(step_fractions, _MIN_STEP_FRACTION) ** exponent
    shaped = jnp.where(fitness > 0, fitness / divisors, fitness)
    return jnp.sort(fitness)[jnp.searchsorted(jnp.sort(shaped), shaped)]
