"""The separable natural evolution strategy of Schaul, Glasmachers and Schmidhuber (2011).

The functions take the settings as an argument, because CNCS runs them too, once per complexity class.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from types import ModuleType
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.typing import ArrayLike

from dctjax.errors import InputError
from dctjax.search.base import Candidate, CompiledMethod, FitnessFn, Method, SearchSpace, StepInfo
from dctjax.search.ranking import compute_rank_utilities, parse_fitness, sum_rows
from dctjax.settings import check_value, get_field_values, validate_settings

DEFAULT_SIGMA = 1.0
DEFAULT_LEARNING_RATE = 1.0  # as published

# On pure noise, log σ is a random walk. σ is clipped to these multiples of its initial value.
_MIN_SIGMA_RATIO = 1e-6
_MAX_SIGMA_RATIO = 1e2

# A normal sample exceeds this in one coordinate, or √d plus this in norm, with probability below 1e-7.
_OUTLIER_Z_SCORE = 6.0
_MAX_Z_SCORE = 1e12  # keeps the squared norm finite in float32

DimensionCount = Annotated[int, (1, 2**31 - 1)]


class SNESState(struct.PyTreeNode):
    """A normal distribution with diagonal covariance. Dimensions whose σ is 0 are not searched."""

    key: jax.Array
    neurons: jax.Array
    mean: jax.Array  # (dimensions,)
    sigma: jax.Array  # (dimensions,)
    initial_sigma: jax.Array  # (dimensions,)
    optimizer: optax.OptState
    window_count: jax.Array  # generations since the last restart, up to `smoothing`
    smoothed_fitness: jax.Array  # the moving average of each generation's best fitness
    best_smoothed_fitness: jax.Array  # its maximum since the last restart
    stall_count: jax.Array  # generations since that maximum


@dataclass(frozen=True)
class SNESSettings(Method):
    """The settings that SNES shares with CNCS."""

    population: Annotated[int | None, (2, 65_536)] = None  # None: 4 + 3 ln(dimensions)
    sigma: Annotated[float | None, (1e-9, 1e6)] = None  # the initial σ; None: DEFAULT_SIGMA
    mirrored: bool | None = None  # sample in pairs z, -z
    patience: Annotated[int | None, (0, 10**9)] = None  # stalled generations before a restart; 0: never
    smoothing: Annotated[int | None, (1, 10**6)] = None  # window of the moving average that detects a stall
    learning_rate: Annotated[float | None, (1e-9, 10)] = None  # of the mean; None: DEFAULT_LEARNING_RATE
    optimizer: optax.GradientTransformation | None = None  # replaces sgd(learning_rate)
    weight_decay: Annotated[float | None, (0, 1)] = field(
        default=None, kw_only=True
    )  # per generation; None: 0

    @property
    def initial_sigma(self) -> float:
        """The σ at the start and after a restart."""
        return DEFAULT_SIGMA if self.sigma is None else self.sigma

    def get_population_size(self, dimension_count: int) -> int:
        """Return the number of genomes in a generation."""
        return self.population or 4 + int(3 * math.log(dimension_count))

    def build_optimizer(self) -> optax.GradientTransformation:
        """Return the transformation that updates the mean."""
        learning_rate = DEFAULT_LEARNING_RATE if self.learning_rate is None else self.learning_rate
        return self.optimizer or optax.sgd(learning_rate)

    def resolve_defaults(self, space: SearchSpace) -> Self:
        return dataclasses.replace(self, population=self.get_population_size(space.lengths[-1]))

    def find_unused_settings(self, space: SearchSpace, is_deterministic: bool) -> dict[str, str]:
        return self._find_overridden_settings()

    def _find_overridden_settings(self) -> dict[str, str]:
        reasons = {}
        if self.optimizer is not None:
            reasons["learning_rate"] = "method.optimizer has its own learning rate"
        if not self.patience:
            reasons["smoothing"] = "it applies only to restarts, which need method.patience above 0"
        return reasons


@dataclass(frozen=True)
class SNES(SNESSettings, CompiledMethod[SNESState]):
    """Maximizes a fitness.

    With rank utilities u of the samples μ + σ z, a generation sets

        μ ← μ + σ Σ u z        σ ← σ exp(η/2 Σ u (z² − 1))        η = (3 + ln d) / (5 √d)

    >>> snes = SNES(population=32)
    >>> state = snes.init(jax.random.key(0), 3)
    >>> for _ in range(40):
    ...     genomes, state = snes.ask(state)
    ...     state = snes.tell(state, genomes, -((genomes - 2) ** 2).sum(1))
    >>> state.mean.round().tolist()
    [2.0, 2.0, 2.0]
    """

    name = "snes"

    @property
    def batch_size(self) -> int:
        return self.population or 0

    def init(self, key: jax.Array, space: SearchSpace | int) -> SNESState:
        """Start at μ = 0. `space` is a number of dimensions, or a space whose widest network is searched."""
        if isinstance(space, SearchSpace):
            return init_distribution(self, key, jnp.ones(space.lengths[-1], bool), space.neurons[-1])
        dimension_count = check_value("the number of dimensions", space, DimensionCount)
        return init_distribution(self._validate_settings(), key, jnp.ones(dimension_count, bool), 0)

    def init_masked(self, key: jax.Array, search_mask: jax.Array, neurons: ArrayLike) -> SNESState:
        """Start at μ = 0, and search only the dimensions where `search_mask` is true."""
        return init_distribution(self, key, search_mask, neurons)

    def ask(self, state: SNESState) -> tuple[jax.Array, SNESState]:
        """Return (population, dimensions) genomes to evaluate, and the state to pass to `tell`."""
        key, sample_key = jax.random.split(state.key)
        return sample_population(self._validate_settings(), sample_key, state), state.replace(key=key)

    def tell(self, state: SNESState, genomes: ArrayLike, fitness: ArrayLike) -> SNESState:
        """Move the distribution toward the genomes of higher fitness.

        Args:
            state: as returned by `ask`.
            genomes: (count, dimensions). They need not come from `ask`: one that lies far outside the
                distribution counts as a typical sample in its direction, which bounds the step.
            fitness: (count,) floats or integers, ranked in their own precision. NaN and ±inf rank last.
                `jax.jit` rounds 64-bit arguments to 32 bits, so pass those to `tell` without it.
        """
        settings = self._validate_settings()
        rank_keys, best_fitness = parse_fitness(fitness)
        genomes = _parse_genomes(genomes, (len(rank_keys), len(state.mean)))
        z_scores = _rescale_outliers(_compute_z_scores(state, genomes))
        state = _update_distribution(settings, state, z_scores, rank_keys)
        if not settings.patience:
            return state
        if isinstance(best_fitness, jax.Array):
            return _restart_if_stalled(settings, state, best_fitness.astype(state.mean.dtype))
        # NumPy keeps the moving average in float64, where an improvement on a large offset is visible.
        with np.errstate(invalid="ignore"):
            state = _update_stall_count(settings, state, best_fitness, np)
        return _reset_distribution(settings, state) if state.stall_count >= settings.patience else state

    def step(self, state: SNESState, fitness_fn: FitnessFn) -> tuple[SNESState, StepInfo]:
        return run_generation(self, state, fitness_fn)

    def get_validation_candidates(self, state: SNESState) -> Candidate:
        return Candidate.from_arrays(state.mean[None], state.neurons, len(state.mean), jnp.zeros(1))

    def _validate_settings(self) -> Self:
        """Apply the checks of `run`. A traced setting, as under `vmap` over σ, has no value to check."""
        traced: dict[str, Any] = {
            name: value
            for name, value in get_field_values(self).items()
            if isinstance(value, jax.core.Tracer)
        }
        settings = validate_settings(dataclasses.replace(self, **dict.fromkeys(traced)), "method")
        settings._reject_settings(settings._find_overridden_settings())
        return dataclasses.replace(settings, **traced)


def init_distribution(
    settings: SNESSettings, key: jax.Array, search_mask: jax.Array, neurons: ArrayLike
) -> SNESState:
    """Return the state with μ = 0, and with σ = 0 where the (dimensions,) `search_mask` is false."""
    mean = jnp.zeros(search_mask.shape)
    sigma = jnp.where(search_mask, settings.initial_sigma, mean)
    lowest_fitness = jnp.array(-jnp.inf, mean.dtype)
    return SNESState(
        key=key,
        neurons=jnp.int32(neurons),
        mean=mean,
        sigma=sigma,
        initial_sigma=sigma,
        optimizer=settings.build_optimizer().init(mean),
        window_count=jnp.int32(0),
        smoothed_fitness=lowest_fitness,
        best_smoothed_fitness=lowest_fitness,
        stall_count=jnp.int32(0),
    )


def run_generation(
    settings: SNESSettings, state: SNESState, fitness_fn: FitnessFn
) -> tuple[SNESState, StepInfo]:
    """Sample a population, evaluate it on common episodes, and update the distribution."""
    key, sample_key, episode_key = jax.random.split(state.key, 3)
    genomes = sample_population(settings, sample_key, state)
    fitness = fitness_fn(episode_key, genomes, state.neurons)
    coefficient_count = (state.initial_sigma > 0).sum()
    best = Candidate.from_arrays(genomes, state.neurons, coefficient_count, fitness).select_best()

    rank_keys, best_fitness = parse_fitness(jnp.asarray(fitness, state.mean.dtype))
    z_scores = _compute_z_scores(state, genomes)
    state = _update_distribution(settings, state.replace(key=key), z_scores, rank_keys)
    if settings.patience:
        state = _restart_if_stalled(settings, state, best_fitness)
    return state, StepInfo(best, converged=jnp.array(False))


def update_from_population(
    settings: SNESSettings, state: SNESState, population: jax.Array, fitness: jax.Array
) -> SNESState:
    """Move the distribution toward the members of higher fitness, without any restart."""
    rank_keys, _ = parse_fitness(jnp.asarray(fitness, state.mean.dtype))
    return _update_distribution(settings, state, _compute_z_scores(state, population), rank_keys)


def sample_population(settings: SNESSettings, key: jax.Array, state: SNESState) -> jax.Array:
    """Return (population, dimensions) samples of the distribution."""
    population_size = settings.get_population_size(len(state.mean))
    independent_count = math.ceil(population_size / 2) if settings.mirrored else population_size
    z_scores = jax.random.normal(key, (independent_count, len(state.mean)))
    z_scores = jax.lax.optimization_barrier(z_scores)  # Otherwise each mirrored sample is computed twice.
    z_scores = jnp.concatenate([z_scores, -z_scores[: population_size - independent_count]])
    return state.mean[None] + state.sigma[None] * z_scores


def _compute_z_scores(state: SNESState, genomes: jax.Array) -> jax.Array:
    return (genomes - state.mean[None]) / jnp.where(state.initial_sigma > 0, state.sigma, 1)[None]


def _update_distribution(
    settings: SNESSettings, state: SNESState, z_scores: jax.Array, rank_keys: jax.Array
) -> SNESState:
    """Apply the natural gradient of (population, dimensions) `z_scores`, ranked by `rank_keys`."""
    utilities = compute_rank_utilities(rank_keys)[:, None]
    mean_gradient = -state.sigma * sum_rows(utilities * z_scores)  # Optax minimizes.
    update, optimizer_state = settings.build_optimizer().update(mean_gradient, state.optimizer, state.mean)
    if settings.weight_decay is not None:
        # It falls with σ, so that a converging search is not held away from its optimum.
        sigma_ratio = state.sigma / jnp.where(state.initial_sigma > 0, state.initial_sigma, 1)
        update -= settings.weight_decay * jnp.minimum(sigma_ratio, 1) * state.mean

    dimension_count = (state.initial_sigma > 0).sum(dtype=z_scores.dtype)
    sigma_rate = (3 + jnp.log(dimension_count)) / (5 * jnp.sqrt(dimension_count))
    sigma = state.sigma * jnp.exp(sigma_rate / 2 * sum_rows(utilities * (z_scores**2 - 1)))
    return state.replace(
        mean=optax.apply_updates(state.mean, update),
        sigma=jnp.clip(sigma, state.initial_sigma * _MIN_SIGMA_RATIO, state.initial_sigma * _MAX_SIGMA_RATIO),
        optimizer=optimizer_state,
    )


def _update_stall_count(
    settings: SNESSettings, state: SNESState, best_fitness: jax.Array | np.float64, xp: ModuleType
) -> SNESState:
    """Add a generation's best fitness to the moving average. `xp` is `numpy` or `jax.numpy`."""
    window_size = settings.smoothing or 1
    window_count = xp.minimum(xp.asarray(state.window_count) + 1, window_size)
    previous = xp.asarray(state.smoothed_fitness)
    smoothed = previous + (best_fitness - previous) / window_count
    smoothed = xp.where(xp.isfinite(smoothed) & (window_count > 1), smoothed, best_fitness)

    # The average of a partial window is too noisy to count as a maximum.
    full_window_average = xp.where(window_count == window_size, smoothed, -xp.inf)
    previous_best = xp.asarray(state.best_smoothed_fitness)
    is_progressing = (full_window_average > previous_best) | (window_count < window_size)
    return state.replace(
        window_count=window_count,
        smoothed_fitness=smoothed,
        best_smoothed_fitness=xp.maximum(full_window_average, previous_best),
        stall_count=xp.where(is_progressing, 0, state.stall_count + 1),
    )


def _reset_distribution(settings: SNESSettings, state: SNESState) -> SNESState:
    return init_distribution(settings, state.key, state.initial_sigma > 0, state.neurons)


def _restart_if_stalled(
    settings: SNESSettings, state: SNESState, best_fitness: jax.Array | np.float64
) -> SNESState:
    state = _update_stall_count(settings, state, best_fitness, jnp)
    is_stalled = state.stall_count >= (settings.patience or 0)
    restarted = _reset_distribution(settings, state)
    return jax.tree.map(lambda new, old: jnp.where(is_stalled, new, old), restarted, state)


def _parse_genomes(genomes: ArrayLike, expected_shape: tuple[int, int]) -> jax.Array:
    try:
        array = jnp.asarray(genomes)
    except (TypeError, ValueError) as error:
        raise InputError(f"genomes must be a numeric array of shape {expected_shape}: {error}") from error
    if array.shape != expected_shape:
        raise InputError(
            f"genomes has shape {array.shape}; expected {expected_shape}, one row for each fitness value"
        )
    if not isinstance(array, jax.core.Tracer) and not np.isfinite(np.asarray(array)).all():
        raise InputError("genomes contains NaN or infinity; expected finite values")
    return array


def _rescale_outliers(z_scores: jax.Array) -> jax.Array:
    """Scale each row that is implausible as a standard normal sample to the typical norm, √d."""
    z_scores = jnp.nan_to_num(z_scores).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    typical_norm = math.sqrt(z_scores.shape[1])
    norms = jnp.linalg.norm(z_scores, axis=1, keepdims=True)
    has_outlier_coordinate = (abs(z_scores) > _OUTLIER_Z_SCORE).any(1, keepdims=True)
    is_outlier = has_outlier_coordinate | (norms > typical_norm + _OUTLIER_Z_SCORE)
    rescaled = (z_scores * (typical_norm / norms)).clip(-_OUTLIER_Z_SCORE, _OUTLIER_Z_SCORE)
    return jnp.where(is_outlier, rescaled, z_scores)
