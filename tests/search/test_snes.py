import evosax.algorithms
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from dctjax import SNES, InputError
from dctjax.search.ranking import compute_rank_utilities


def run_generations(snes, dimensions, generations, fitness):
    def run_generation(state, key):
        genomes, state = snes.ask(state)
        state = snes.tell(state, genomes, fitness(key, genomes))
        return state, state.sigma

    keys = jax.random.split(jax.random.key(1), generations)
    return jax.lax.scan(run_generation, snes.init(jax.random.key(0), dimensions), keys)


@pytest.mark.parametrize(("population", "dimensions"), [(16, 42), (7, 3), (300, 5)])
def test_updates_agree_with_evosax(population, dimensions):
    snes = SNES(population=population, sigma=0.3)
    state = snes.init(jax.random.key(0), dimensions)
    reference = evosax.algorithms.SNES(population_size=population, solution=jnp.zeros(dimensions))
    params = reference.default_params.replace(std_init=0.3)
    reference_state = reference.init(jax.random.key(0), jnp.zeros(dimensions), params)
    for _ in range(3):
        genomes, state = snes.ask(state)
        cost = ((genomes - 1) ** 2).sum(1)
        state = snes.tell(state, genomes, -cost)
        reference_state, _ = reference.tell(jax.random.key(0), genomes, cost, reference_state, params)
        np.testing.assert_allclose(state.mean, reference_state.mean, atol=1e-6)
        np.testing.assert_allclose(state.sigma, reference_state.std, rtol=1e-5)


@pytest.mark.parametrize("size", [6, 600])
def test_ties_get_their_mean_utility(size):
    distinct = np.asarray(compute_rank_utilities(-jnp.arange(size, dtype=float)))
    tied = compute_rank_utilities(-(jnp.arange(size) // 3).astype(float))
    np.testing.assert_allclose(tied, distinct.reshape(-1, 3).mean(1).repeat(3), atol=1e-6)


@pytest.mark.parametrize("population", [8, 7])
def test_mirrored_samples_come_in_pairs(population):
    snes = SNES(population=population, mirrored=True)
    genomes, _ = snes.ask(snes.init(jax.random.key(0), 3))
    assert len(genomes) == population
    np.testing.assert_array_equal(genomes[4:], -genomes[: population - 4])


def test_weight_decay_shrinks_the_mean_in_proportion_to_sigma():
    snes = SNES(population=4, sigma=1.0, weight_decay=0.1)
    state = snes.init(jax.random.key(0), 3).replace(mean=jnp.ones(3), sigma=jnp.array([2, 1, 0.5]))
    genomes, state = snes.ask(state)
    np.testing.assert_allclose(snes.tell(state, genomes, jnp.zeros(4)).mean, [0.9, 0.9, 0.95], atol=1e-6)


def test_non_finite_fitness_ranks_last():
    snes = SNES(population=4)
    genomes, state = snes.ask(snes.init(jax.random.key(0), 3))
    updated = snes.tell(state, genomes, jnp.array([jnp.nan, 1, jnp.inf, 2]))
    np.testing.assert_array_equal(updated.mean, snes.tell(state, genomes, jnp.array([-5.0, 1, -5, 2])).mean)


def test_constant_fitness_leaves_distribution_unchanged():
    state, _ = run_generations(SNES(sigma=0.5), 4, 1000, lambda key, genomes: jnp.ones(len(genomes)))
    assert state.mean.tolist() == [0] * 4
    assert state.sigma.tolist() == [0.5] * 4


@pytest.mark.parametrize("mirrored", [False, True])
def test_sigma_stays_bounded_on_pure_noise(mirrored):
    snes = SNES(sigma=0.5, mirrored=mirrored)
    state, sigmas = run_generations(
        snes, 2, 100_000, lambda key, genomes: jax.random.normal(key, (len(genomes),))
    )
    assert np.isfinite(state.mean).all()
    assert 0 < sigmas.min() < sigmas.max() <= 50


def test_optax_optimizer_updates_the_mean():
    snes = SNES(population=16, optimizer=optax.adam(0.01))
    state, _ = run_generations(snes, 1, 1, lambda key, genomes: genomes[:, 0])
    assert state.mean.item() == pytest.approx(0.01, rel=1e-3)  # Adam's first step is its rate.


def test_stalled_search_restarts():
    snes = SNES(population=4, patience=2)
    state = snes.init(jax.random.key(0), 3)
    is_at_origin = []
    for _ in range(4):
        genomes, state = snes.ask(state)
        state = snes.tell(state, genomes, jnp.arange(4.0))
        is_at_origin.append(not state.mean.any())
    assert is_at_origin == [False, False, True, False]


@pytest.mark.parametrize(
    ("snes", "dimensions", "message"),
    [
        (SNES(sigma=0), 3, "method.sigma"),
        (SNES(sigma=float("nan")), 3, "method.sigma"),
        (SNES(population=1), 3, "method.population"),
        (SNES(learning_rate=-1), 3, "method.learning_rate"),
        (SNES(learning_rate=0.5, optimizer=optax.adam(0.1)), 3, "learning_rate=0.5 has no effect"),
        (SNES(smoothing=5), 3, "smoothing=5 has no effect"),
        (SNES(), 0, "dimensions"),
    ],
)
def test_init_rejects_invalid_settings(snes, dimensions, message):
    with pytest.raises(InputError, match=message):
        snes.init(jax.random.key(0), dimensions)


def test_init_accepts_traced_sigma():
    states = jax.vmap(lambda sigma: SNES(sigma=sigma).init(jax.random.key(0), 1))(jnp.array([0.5, 2.0]))
    assert states.sigma.tolist() == [[0.5], [2.0]]


@pytest.mark.parametrize(
    ("genomes", "fitness", "message"),
    [
        (np.zeros((4, 3)), np.zeros((4, 1)), r"fitness .* shape \(4, 1\)"),
        (np.zeros((1, 3)), np.zeros(1), "at least 2"),
        (np.zeros((4, 3)), [1, 2, None, 4], "dtype object"),
        (np.zeros((4, 2)), np.zeros(4), r"genomes has shape \(4, 2\); expected \(4, 3\)"),
        (np.full((4, 3), np.nan), np.zeros(4), "genomes contains NaN"),
    ],
)
def test_tell_rejects_invalid_arrays(genomes, fitness, message):
    with pytest.raises(InputError, match=message):
        SNES().tell(SNES().init(jax.random.key(0), 3), genomes, fitness)


@pytest.mark.parametrize(
    "transform",
    [
        lambda ranks: 1e9 + ranks,
        lambda ranks: (1e300 * ranks).tolist(),
        lambda ranks: 2**62 + ranks,
        lambda ranks: jnp.asarray(2**30 + ranks, jnp.int32),
    ],
    ids=["float64", "list", "int64", "int32"],
)
def test_tell_ranks_fitness_in_its_own_precision(transform):
    snes = SNES(population=4)
    genomes, state = snes.ask(snes.init(jax.random.key(0), 3))
    ranks = np.array([2, 0, 3, 1])
    expected = snes.tell(state, genomes, jnp.asarray(ranks, jnp.float32))
    np.testing.assert_array_equal(snes.tell(state, genomes, transform(ranks)).mean, expected.mean)


@pytest.mark.parametrize(("improvement", "expected"), [(1, False), (0, True)])
def test_restart_detects_float64_improvement_on_a_large_offset(improvement, expected):
    snes = SNES(population=4, patience=2)
    state = snes.init(jax.random.key(0), 3)
    for generation in range(3):
        genomes, state = snes.ask(state)
        state = snes.tell(state, genomes, 1e12 + improvement * generation + np.arange(4.0))
    has_restarted = not state.mean.any()
    assert has_restarted == expected


@pytest.mark.parametrize("value", [20.0, 1e4, 1e38])
def test_external_genome_causes_a_bounded_step(value):
    snes = SNES(population=4, sigma=0.1)
    genomes, state = snes.ask(snes.init(jax.random.key(0), 3))
    state = snes.tell(state, genomes.at[3].set(value), jnp.arange(4.0))
    assert abs(state.mean).max() < 0.3
    np.testing.assert_allclose(state.sigma, 0.1, rtol=0.5)
