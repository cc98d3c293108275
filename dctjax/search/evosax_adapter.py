"""Runs a distribution-based strategy of evosax as a search method."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from dctjax.errors import InputError
from dctjax.search import evosax_strategies as strategies
from dctjax.search.base import Candidate, CompiledMethod, FitnessFn, SearchSpace, StepInfo
from dctjax.search.snes import DEFAULT_SIGMA, SNES

_STATE_COPY_COUNT = 3  # during a step: the old state, the new one, and the workspace of a decomposition
_SIGMA_ARGUMENTS = {"std_schedule", "sampling_fn"}


class EvosaxState(struct.PyTreeNode):
    """The state of a search."""

    key: jax.Array
    neurons: jax.Array
    strategy: Any  # evosax's own state


@dataclass(frozen=True)
class Evosax(CompiledMethod[EvosaxState]):
    """Runs `ask` and `tell` of an evosax strategy from a mean of 0, and validates the mean.

    `strategy` is a name such as "CMA_ES", a class, a function of `population_size` and `solution`, or an
    instance whose solution is a vector of the genome's length.
    """

    strategy: Any = "CMA_ES"
    population: Annotated[int | None, (2, 65_536)] = None
    sigma: Annotated[float | None, (1e-9, 1e6)] = None  # `std_init`, or a constant `std_schedule`
    learning_rate: Annotated[float | None, (1e-12, 1e9)] = None  # of a strategy that takes an optimizer
    params: Mapping[str, object] | None = None  # changes to the strategy's `default_params`
    kwargs: Mapping[str, object] | None = None  # further arguments of its constructor

    name = "evosax"

    @property
    def batch_size(self) -> int:
        if strategies.is_strategy_instance(self.strategy):
            return strategies.get_population_size(self.strategy)
        return self.population or 0

    def resolve_defaults(self, space: SearchSpace) -> Self:
        method = self._fill_defaults(space)
        method._check_strategy(space)
        return method

    def _fill_defaults(self, space: SearchSpace) -> Self:
        length = space.lengths[-1]
        method = dataclasses.replace(
            self,
            strategy=strategies.resolve_strategy(self.strategy),
            population=self.population or 2 * math.ceil(SNES().get_population_size(length) / 2),
            sigma=self.sigma or DEFAULT_SIGMA,
            params=self.params or None,
            kwargs=self.kwargs or None,
        )
        if method.learning_rate is None and "optimizer" in method._list_open_arguments():
            factory = strategies.get_factory(method.strategy)
            learning_rate = strategies.choose_learning_rate(factory, method._get_sigma(), length)
            method = dataclasses.replace(method, learning_rate=learning_rate)
        return method

    def find_unused_settings(self, space: SearchSpace, is_deterministic: bool) -> dict[str, str]:
        method = self._fill_defaults(space)
        open_arguments = method._list_open_arguments()
        _, params = method._build_strategy(space.lengths[-1])
        reasons: dict[str, str] = {}
        if strategies.is_strategy_instance(self.strategy):
            reasons |= dict.fromkeys(("population", "kwargs"), "method.strategy is already constructed")
        if "optimizer" not in open_arguments:
            reasons["learning_rate"] = "the strategy takes no optimizer, or has been given one"
        has_open_std_init = hasattr(params, "std_init") and "std_init" not in (self.params or {})
        if not has_open_std_init and not open_arguments & _SIGMA_ARGUMENTS:
            reasons["sigma"] = "the strategy has no std_init and no std_schedule, or has been given one"
        return reasons

    def count_stored_genomes(self, space: SearchSpace) -> int:
        state = jax.eval_shape(lambda: self.init(jax.random.PRNGKey(0), space))
        value_count = sum(leaf.size for leaf in jax.tree.leaves(state))
        return math.ceil(_STATE_COPY_COUNT * value_count / space.lengths[-1])

    def init(self, key: jax.Array, space: SearchSpace) -> EvosaxState:
        length = space.lengths[-1]
        strategy, params = self._build_strategy(length)
        mean_shape = (strategy.num_populations, length) if hasattr(strategy, "num_populations") else length
        key, init_key = jax.random.split(key)
        strategy_state = strategy.init(init_key, jnp.zeros(mean_shape), params)
        return EvosaxState(key, jnp.int32(space.neurons[-1]), _cast_like(strategy_state, strategy_state))

    def step(self, state: EvosaxState, fitness_fn: FitnessFn) -> tuple[EvosaxState, StepInfo]:
        length = state.strategy.mean.shape[-1]
        strategy, params = self._build_strategy(length)
        key, ask_key, episode_key, tell_key = jax.random.split(state.key, 4)
        genomes, strategy_state = strategy.ask(ask_key, state.strategy, params)
        fitness = fitness_fn(episode_key, genomes, state.neurons)
        strategy_state, _ = strategy.tell(tell_key, genomes, _to_losses(fitness), strategy_state, params)
        best = Candidate.from_arrays(genomes, state.neurons, length, fitness).select_best()
        state = state.replace(key=key, strategy=_cast_like(strategy_state, state.strategy))
        return state, StepInfo(best, converged=jnp.array(False))

    def get_validation_candidates(self, state: EvosaxState) -> Candidate:
        # evosax's `best_solution` is the luckiest sample of a noisy task.
        means = jnp.atleast_2d(state.strategy.mean)
        return Candidate.from_arrays(means, state.neurons, means.shape[1], jnp.zeros(len(means)))

    def _get_sigma(self) -> float:
        return self.sigma or DEFAULT_SIGMA

    def _list_open_arguments(self) -> set[str]:
        if strategies.is_strategy_instance(self.strategy):
            return set()
        return strategies.get_unbound_arguments(strategies.get_factory(self.strategy), self.kwargs or {})

    def _build_strategy(self, length: int) -> tuple[strategies.Strategy, object]:
        """Return the strategy and its params, in the current precision."""
        with jax.ensure_compile_time_eval():  # Some strategies take their array shapes from JAX values.
            strategy = self._construct_strategy(length)
            return strategy, strategies.override_params(strategy, self._get_sigma(), self.params or {})

    def _construct_strategy(self, length: int) -> strategies.Strategy:
        strategy = self.strategy
        if not strategies.is_strategy_instance(strategy):
            strategy = strategies.construct_strategy(
                strategies.get_factory(strategy),
                kwargs=self.kwargs or {},
                population=self.batch_size,
                length=length,
                sigma=self._get_sigma(),
                learning_rate=self.learning_rate,
            )
        elif getattr(strategy.solution, "shape", None) != (length,):
            raise InputError(
                f"method.strategy has a solution of {strategy.num_dims} values; expected one vector of "
                f"{length}, the genome's length. Or give the strategy's class, or a functools.partial of it"
            )
        return strategy

    def _check_strategy(self, space: SearchSpace) -> None:
        """Trace one generation, since evosax checks its arguments with `assert`, or not at all."""

        def run_generation() -> EvosaxState:
            state = self.init(jax.random.PRNGKey(0), space)
            return self.step(state, lambda key, genomes, neurons, evaluations=1: genomes[:, 0])[0]  # type: ignore[arg-type]

        try:
            jax.eval_shape(run_generation)
        except InputError:
            raise
        except (AssertionError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise InputError(
                f"method.strategy={self.strategy!s:.60} fails with method.population={self.batch_size}, "
                f"method.kwargs={self.kwargs} and {space.lengths[-1]} coefficients: {cause}"
            ) from error


def _to_losses(fitness: jax.Array) -> jax.Array:
    """Negate the (population,) fitness. A non-finite value, which would make the mean NaN, ranks last."""
    is_finite = jnp.isfinite(fitness)
    losses = jnp.where(is_finite, -fitness, 0)
    worst = losses.max(where=is_finite, initial=-jnp.inf)
    spread = worst - losses.min(where=is_finite, initial=jnp.inf)
    penalty = jnp.where(is_finite.any(), worst + jnp.where(spread > 0, spread, abs(worst) + 1), 0)
    return jnp.where(is_finite, losses, penalty)


def _cast_like(tree: Any, template: Any) -> Any:
    """Give each leaf the dtype of its counterpart, and no weak type, which a checkpoint would not keep."""
    return jax.tree.map(lambda leaf, like: jax.lax.convert_element_type(leaf, like.dtype), tree, template)
