"""Float32 functions in plain arithmetic, for the CPU, where XLA calls the C library once for each lane.

The polynomials are Taylor series on reduced ranges. XLA does vectorize `tanh`, but with twice the
instructions of the one here. The error is at most a few units in the last place of the result, or the
effect of rounding the argument where that is larger.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from dctjax.rewriting.graph import Operation

_HIGH_BITS_MASK = np.uint32(
    0xFFFFF000
)  # 12 significant bits, whose product with an integer under 2¹² is exact


def _split_constant(value: float, part_count: int) -> list[float]:
    """Return float32 terms that sum to `value`. All but the last have 12 significant bits."""
    parts: list[float] = []
    for _ in range(part_count - 1):
        bits = np.float32(value - sum(parts)).view(np.uint32) & _HIGH_BITS_MASK
        parts.append(float(bits.view(np.float32)))
    return [*parts, value - sum(parts)]


_HALF_PI_PARTS = _split_constant(math.pi / 2, 3)
_SINE_SERIES = [(-1) ** index / math.factorial(2 * index + 1) for index in range(5)]
_COSINE_SERIES = [(-1) ** index / math.factorial(2 * index) for index in range(5)]
_ARCTANGENT_SERIES = [(-1) ** index / (2 * index + 1) for index in range(9)]

# The minimax fit tanh(x) = x P(x²) / Q(x²) on 0..9, with a relative error of 2.2e-8. It exceeds 1 beyond.
_TANH_NUMERATOR = (1.0, 0.133839805, 0.00349899634, 2.0661267e-05, 1.34198283e-08)
_TANH_DENOMINATOR = (1.0, 0.46717302, 0.0258902074, 0.000329103881, 7.80473195e-07)
_MAX_TANH_ARGUMENT = 11.0


def _evaluate_polynomial(coefficients: Sequence[float], x: jax.Array) -> jax.Array:
    """Apply Horner's rule. The constant term is first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _compute_sine_cosine(angle: jax.Array) -> tuple[jax.Array, jax.Array]:
    quadrant = jnp.round(angle * (2 / math.pi))
    reduced = functools.reduce(lambda rest, part: rest - quadrant * part, _HALF_PI_PARTS, angle)
    reduced = jnp.clip(reduced, -1, 1)  # It exceeds π/4 only where adjacent floats are far apart.
    square = reduced * reduced
    sine = reduced * _evaluate_polynomial(_SINE_SERIES, square)
    cosine = _evaluate_polynomial(_COSINE_SERIES, square)
    half_turns = jnp.floor(quadrant * 0.5)
    is_swapped = quadrant != 2 * half_turns
    sign = 1 - 2 * (half_turns - 2 * jnp.floor(half_turns * 0.5))
    return sign * jnp.where(is_swapped, cosine, sine), sign * jnp.where(is_swapped, -sine, cosine)


def _compute_tangent(angle: jax.Array) -> jax.Array:
    sine, cosine = _compute_sine_cosine(angle)
    return sine / cosine


def _compute_arctangent(y: jax.Array, x: jax.Array) -> jax.Array:
    is_steep = abs(y) > abs(x)
    smaller = jnp.where(is_steep, abs(x), abs(y))
    larger = jnp.where(is_steep, abs(y), abs(x))
    ratio = jnp.where(smaller == larger, jnp.where(larger == 0, 0.0, 1.0), smaller / larger)
    is_shifted = ratio > math.tan(math.pi / 8)
    reduced = jnp.where(is_shifted, (ratio - 1) / (ratio + 1), ratio)
    angle = reduced * _evaluate_polynomial(_ARCTANGENT_SERIES, reduced * reduced)
    angle = jnp.where(is_shifted, angle + math.pi / 4, angle)
    angle = jnp.where(is_steep, math.pi / 2 - angle, angle)
    return jnp.copysign(jnp.where(jnp.signbit(x), math.pi - angle, angle), y)


def _compute_tanh(argument: jax.Array) -> jax.Array:
    clipped = jnp.clip(argument, -_MAX_TANH_ARGUMENT, _MAX_TANH_ARGUMENT)
    square = clipped * clipped
    numerator = clipped * _evaluate_polynomial(_TANH_NUMERATOR, square)
    denominator = _evaluate_polynomial(_TANH_DENOMINATOR, square)
    # This bounds the result by 1. XLA would repeat a clip after the division in every consumer.
    return numerator / jnp.where(denominator > abs(numerator), denominator, abs(numerator))


def _compute_sqrt_one_minus_square(leg: jax.Array) -> jax.Array:
    """Return sqrt(1 - leg²) without cancellation."""
    return jnp.sqrt((1 - leg) * (1 + leg))


def _compute_remainder(dividend: jax.Array, divisor: jax.Array) -> jax.Array:
    """Return C's fmod. It is exact for quotients under 2¹², and always smaller than the divisor."""
    numerator = abs(dividend)
    modulus = abs(divisor)
    high_bits = jax.lax.bitcast_convert_type(modulus, jnp.uint32) & _HIGH_BITS_MASK
    high = jax.lax.bitcast_convert_type(high_bits, jnp.float32)
    quotient = jnp.round(numerator / modulus)
    rest = (numerator - quotient * high) - quotient * (modulus - high)
    rest = jnp.where(rest < 0, rest + modulus, rest)
    rest = jnp.where((rest < 0) | (rest >= modulus), 0.0, rest)
    return jnp.copysign(jnp.where(numerator < modulus, numerator, rest), dividend)


def _compute_fractional_power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    """XLA's `pow` takes twice as long, for the signs and the exact results of integer exponents."""
    return jnp.exp(exponent * jnp.log(base))


_FUNCTIONS: dict[str, Callable[..., jax.Array]] = {
    "sin": lambda angle: _compute_sine_cosine(angle)[0],
    "cos": lambda angle: _compute_sine_cosine(angle)[1],
    "tan": _compute_tangent,
    "atan2": _compute_arctangent,
    "atan": lambda slope: _compute_arctangent(slope, jnp.ones_like(slope)),
    "asin": lambda sine: _compute_arctangent(sine, _compute_sqrt_one_minus_square(sine)),
    "acos": lambda cosine: _compute_arctangent(_compute_sqrt_one_minus_square(cosine), cosine),
    "tanh": _compute_tanh,
    "rem": _compute_remainder,
}

VECTOR_FUNCTIONS = {name: jax.jit(function, inline=True) for name, function in _FUNCTIONS.items()}
"""The replacement of each primitive, by name. `jit` traces each one once."""


def find_vector_function(operation: Operation) -> Callable[..., jax.Array] | None:
    """Return the replacement of an elementwise operation, if it has one."""
    if operation.outputs[0].dtype != jnp.float32:
        return None
    last_input = operation.inputs[-1]
    if (
        operation.name == "pow"
        and isinstance(last_input, np.ndarray)
        and last_input % 1 > 0
        and last_input != 0.5
    ):
        return _compute_fractional_power
    return VECTOR_FUNCTIONS.get(operation.name)
