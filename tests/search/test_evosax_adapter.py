import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import dctjax
from dctjax import Evosax, InputError, SearchSpace
from dctjax.runs.config import resolve_run_config
from tests.toys import SetpointTask, run_small_search

algorithms = pytest.importorskip("evosax.algorithms")
clipup = pytest.importorskip("evosax.core.optimizer").clipup

LENGTH = 4
SPACE = SearchSpace(neurons=(1,), lengths=(LENGTH,), truncates=False)


def compute_fitness(key, genomes, neurons):
    return -jnp.square(genomes - 1).sum(1)


def run_generations(method, fitness_fn, count):
    method = method.resolve_defaults(SPACE)
    state = method.init(jax.random.PRNGKey(0), SPACE)
    return state, jax.lax.scan(lambda state, _: method.step(state, fitness_fn), state, length=count)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("CMA_ES", {}),
        ("Sep_CMA_ES", {}),
        ("Open_ES", {"std_schedule": optax.constant_schedule(0.5), "optimizer": optax.adam(0.1)}),
        ("PGPE", {"optimizer": clipup(1 / 30, max_velocity=2 / 30)}),
    ],
)
def test_generations_equal_those_of_evosax(name, arguments):
    @jax.jit
    def run_both():
        initial, actual = run_generations(Evosax(name, population=8, sigma=0.5), compute_fitness, 5)
        strategy = getattr(algorithms, name)(population_size=8, solution=jnp.zeros(LENGTH), **arguments)
        params = strategy.default_params
        if name != "Open_ES":
            params = params.replace(std_init=0.5)

        def run_generation(carry, _):
            key, ask_key, _, tell_key = jax.random.split(carry[0], 4)
            genomes, state = strategy.ask(ask_key, carry[1], params)
            losses = jnp.square(genomes - 1).sum(1)
            return (key, strategy.tell(tell_key, genomes, losses, state, params)[0]), None

        start = (initial.key, strategy.init(initial.key, jnp.zeros(LENGTH), params))
        return actual.strategy, jax.lax.scan(run_generation, start, length=5)[0][1]

    actual, expected = run_both()
    assert expected.mean.sum() > 0
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), actual, expected)


@pytest.mark.slow
def test_non_finite_fitness_ranks_last():
    def compute_partial_fitness(key, genomes, neurons):
        return jnp.where(genomes[:, 0] > 0, -jnp.inf, -(genomes[:, 0] ** 2))

    _, state = jax.jit(lambda: run_generations(Evosax("ARS", population=8), compute_partial_fitness, 3))()
    assert np.isfinite(state.strategy.mean).all()
    assert state.strategy.mean[0] < 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CMA_ES", "Sep_CMA_ES", "Open_ES", "PGPE"])
def test_strategy_resumes_exactly_on_several_devices(name, tmp_path):
    method = Evosax(name, population=16)
    whole = run_small_search(method, stop={"iterations": 20}, runs=2, out=tmp_path / "whole")
    run_small_search(method, stop={"iterations": 7}, runs=2, out=tmp_path / "parts")
    resumed = run_small_search(method, stop={"iterations": 20}, runs=2, out=tmp_path / "parts")
    assert resumed.metrics == whole.metrics
    np.testing.assert_array_equal(resumed.controller.coefficients, whole.controller.coefficients)
    assert whole.best.fitness > (-1.5 if "CMA" in name else -3)
    assert whole.devices == "2 x cpu"


def test_defaults_are_those_of_snes():
    method = resolve_run_config("heli", {"name": "evosax", "strategy": algorithms.Sep_CMA_ES}).method
    snes = resolve_run_config("heli", "snes").method
    assert (method.strategy, method.population, method.sigma) == ("Sep_CMA_ES", snes.population, snes.sigma)


def test_python_strategy_is_fingerprinted():
    def get_fingerprint(learning_rate):
        strategy = functools.partial(algorithms.Open_ES, optimizer=optax.sgd(learning_rate))
        config = resolve_run_config("heli", Evosax(strategy), dctjax.Elman(1)).to_dict()
        return config["provenance"]["fingerprints"]["method"]

    first = get_fingerprint(0.1)
    assert first == get_fingerprint(0.1)
    assert not set(first.values()) & set(get_fingerprint(0.2).values())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "SimpleGA"}, "choose from ARS"),
        ({"strategy": "PGPE", "population": 7}, "must be even"),
        ({"strategy": "Sep_CMA_ES", "learning_rate": 0.1}, "learning_rate=0.1 has no effect"),
        ({"params": {"c_meen": 1}}, "Did you mean method.params.c_mean"),
        ({"params": {"c_mean": "high"}}, "method.params.c_mean must be"),
        ({"kwargs": {"depth": 1}}, "unknown setting method.kwargs.depth"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        resolve_run_config(SetpointTask(), Evosax(**settings), dctjax.Elman(1))


def test_instance_must_have_the_genome_length():
    strategy = algorithms.PGPE(population_size=6, solution=jnp.zeros(5))
    assert resolve_run_config(SetpointTask(), strategy, dctjax.Elman(1)).method.batch_size == 6
    with pytest.raises(InputError, match="solution of 5 values; expected one vector of 11"):
        resolve_run_config(SetpointTask(), strategy, dctjax.Elman(2))


def test_memory_limit_counts_the_covariance_matrix():
    with pytest.raises(InputError, match="would hold"):
        resolve_run_config(SetpointTask(), Evosax("CMA_ES"), dctjax.Elman(100), "direct")


@pytest.mark.slow
def test_every_strategy_can_be_traced():
    space = SearchSpace(neurons=(1,), lengths=(12,), truncates=False)
    for name in algorithms.distribution_based.distribution_based_algorithms:
        assert Evosax(name, population=8).resolve_defaults(space).batch_size == 8
