"""The expected values come from NumPy in float64."""

import numpy as np
import pytest

from dctjax.rewriting.vector_math import VECTOR_FUNCTIONS

SAMPLE_COUNT = 100_000
SPECIAL_VALUES = np.float32([0.0, -0.0, 1.0, -1.0, 2.5, np.inf, -np.inf, np.nan])
REFERENCES = {
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "atan": np.arctan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan2": np.arctan2,
    "tanh": np.tanh,
    "rem": np.fmod,
}


def sample_magnitudes(seed, low, high):
    generator = np.random.default_rng(seed)
    magnitudes = np.exp(generator.uniform(np.log(low), np.log(high), SAMPLE_COUNT))
    return np.float32(magnitudes * generator.choice([-1, 1], SAMPLE_COUNT))


@pytest.mark.parametrize(
    ("name", "limit"),
    [("sin", 6000), ("cos", 6000), ("tan", 6000), ("atan", 1e20), ("asin", 1), ("acos", 1), ("atan2", 1e6)],
)
def test_error_is_at_most_4_units_in_the_last_place(name, limit):
    arguments = [sample_magnitudes(seed, 1e-6, limit) for seed in range(REFERENCES[name].nin)]
    expected = REFERENCES[name](*map(np.float64, arguments))
    errors = abs(np.asarray(VECTOR_FUNCTIONS[name](*arguments)) - expected)
    assert (errors / np.spacing(np.float32(abs(expected)))).max() <= 4


def test_tanh_is_accurate_bounded_and_saturates():
    arguments = np.concatenate([sample_magnitudes(0, 1e-30, 1e30), sample_magnitudes(1, 0.01, 12)])
    actual = np.asarray(VECTOR_FUNCTIONS["tanh"](arguments))
    np.testing.assert_allclose(actual, np.tanh(np.float64(arguments)), rtol=4e-7)
    assert abs(actual).max() == 1
    assert (abs(actual[abs(arguments) >= 11]) == 1).all()


def test_sine_of_large_angle_is_within_the_rounding_of_the_angle():
    angles = sample_magnitudes(0, 6000, 1e38)
    actual = np.asarray(VECTOR_FUNCTIONS["sin"](angles))
    assert (abs(actual) <= 1).all()
    assert (abs(actual - np.sin(np.float64(angles))) <= 2 * np.spacing(abs(angles))).all()


def test_remainder_is_exact_for_quotients_under_4096():
    dividends = sample_magnitudes(0, 1e-3, 400)
    divisors = sample_magnitudes(1, 0.1, 100)
    np.testing.assert_array_equal(VECTOR_FUNCTIONS["rem"](dividends, divisors), np.fmod(dividends, divisors))


@pytest.mark.parametrize("name", REFERENCES)
def test_special_values_match_numpy(name):
    arguments = np.meshgrid(*[SPECIAL_VALUES] * REFERENCES[name].nin)
    with np.errstate(invalid="ignore"):
        expected = REFERENCES[name](*arguments)
    np.testing.assert_allclose(VECTOR_FUNCTIONS[name](*arguments), expected, rtol=1e-6)
