"""One step of a small controller in Python floats, which avoids the call overhead of JAX and NumPy.

The network's own `step` runs once on symbolic values, which record straight-line Python code.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dctjax.networks.base import Network, Vector, Weights

_MAX_CACHED_STEP_COUNT = 32
_TERMS_PER_STATEMENT = 64  # Python's compiler recurses once per term of a sum.

FloatStep = Callable[[list[float], list[float]], tuple[list[float], list[float]]]
"""Maps the flat hidden state and observation to the next hidden state and the network's outputs."""


@dataclass(frozen=True, eq=False)
class _Variable:
    """A local variable of the generated function. Arithmetic on it appends a statement."""

    ops: "_PythonSourceOps"
    name: str

    def __add__(self, other: "_Operand") -> "_Variable":
        return self.ops.assign("{} + {}", self, other)

    def __sub__(self, other: "_Operand") -> "_Variable":
        return self.ops.assign("{} - {}", self, other)

    def __rsub__(self, other: "_Operand") -> "_Variable":
        return self.ops.assign("{} - {}", other, self)

    def __mul__(self, other: "_Operand") -> "_Variable":
        return self.ops.assign("{} * {}", self, other)

    __radd__ = __add__
    __rmul__ = __mul__


_Operand = _Variable | float


class _PythonSourceOps:
    """An implementation of `NetworkOps` that records statements. Only numbers and names enter the code."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self._variable_count = 0

    def declare_variables(self, count: int) -> list[_Variable]:
        """Return `count` new variables."""
        first_index = self._variable_count
        self._variable_count += count
        return [_Variable(self, f"v{index}") for index in range(first_index, self._variable_count)]

    def assign(self, template: str, *operands: _Operand) -> _Variable:
        """Assign an expression to a new variable. Each `{}` in `template` stands for an operand."""
        (variable,) = self.declare_variables(1)
        self.statements.append(f"{variable.name} = {template.format(*map(_format_operand, operands))}")
        return variable

    def zeros(self, size: int) -> Vector:
        return self.declare_variables(size)  # Only `init_state` calls it: these are the hidden state.

    def concatenate_vectors(self, *vectors: Vector) -> Vector:
        return [value for vector in vectors for value in vector]

    def map_elements(self, function: Callable[..., _Operand], *vectors: Vector) -> Vector:
        return [function(*values) for values in zip(*vectors, strict=True)]

    def tanh(self, value: _Operand) -> _Variable:
        return self.assign("tanh({})", value)

    def relu(self, value: _Operand) -> _Variable:
        return self.assign("0.0 if {0} < 0.0 else {0}", value)  # NaN passes through.

    def clip(self, value: _Operand) -> _Variable:
        return self.assign("1.0 if {0} > 1.0 else -1.0 if {0} < -1.0 else {0}", value)  # NaN passes through.

    def affine(self, terms: Sequence[tuple[np.ndarray, Vector]], bias: np.ndarray | None = None) -> Vector:
        sums = []
        for row in range(len(terms[0][0])):
            products = [
                (weight, value)
                for matrix, vector in terms
                for weight, value in zip(matrix[row].ravel(), vector, strict=True)
            ]
            sums.append(self._sum_products(products, 0.0 if bias is None else bias[row]))
        return sums

    def _sum_products(self, products: list[tuple[_Variable, _Operand]], total: _Operand) -> _Operand:
        for start in range(0, len(products), _TERMS_PER_STATEMENT):
            chunk = products[start : start + _TERMS_PER_STATEMENT]
            template = " + ".join(["{}", *("{} * {}" for _ in chunk)])
            total = self.assign(template, total, *(factor for product in chunk for factor in product))
        return total


def make_float_step(
    network: Network,
    weights: Weights,
    input_center: np.ndarray,
    inverse_input_scale: np.ndarray,
    output_count: int,
) -> FloatStep:
    """Return the step function of a built-in network. The scaling has one entry per input."""
    weight_shapes = tuple((name, array.shape) for name, array in weights.items())
    bind_parameters = _compile_step(network, weight_shapes, len(input_center), output_count)
    parameters = [input_center, inverse_input_scale, *(array.ravel() for array in weights.values())]
    return bind_parameters(np.concatenate(parameters).tolist())


@functools.lru_cache(_MAX_CACHED_STEP_COUNT)
def _compile_step(
    network: Network,
    weight_shapes: tuple[tuple[str, tuple[int, ...]], ...],
    input_count: int,
    output_count: int,
) -> Callable[[list[float]], FloatStep]:
    """Return the function that binds a flat list of the scaling and the weights, so a population shares its code."""
    ops = _PythonSourceOps()
    parameters = ops.declare_variables(2 * input_count + sum(math.prod(shape) for _, shape in weight_shapes))
    remaining = iter(parameters)

    def take_parameters(*shape: int) -> np.ndarray:
        return np.fromiter(remaining, object, math.prod(shape)).reshape(shape)

    centers, inverse_scales = take_parameters(2, input_count)
    weights = {name: take_parameters(*shape) for name, shape in weight_shapes}
    state = network.init_state(ops)
    observation = ops.declare_variables(input_count)
    inputs = [
        (value - center) * inverse_scale
        for value, center, inverse_scale in zip(observation, centers, inverse_scales, strict=True)
    ]
    next_state, outputs = network.step(ops, weights, state, inputs)
    step_lines = [
        f"{_format_list(state)} = state",
        f"{_format_list(observation)} = observation",
        *ops.statements,
        f"return {_format_list(next_state)}, {_format_list(outputs[:output_count])}",
    ]
    lines = [
        "def bind_parameters(parameters):",
        f"{_format_list(parameters)} = parameters",
        "def step(state, observation):",
        *(f"    {line}" for line in step_lines),
        "return step",
    ]
    functions: dict[str, Callable[[list[float]], FloatStep]] = {}
    exec("\n    ".join(lines), {"tanh": math.tanh}, functions)
    return functions["bind_parameters"]


def _format_operand(operand: _Operand) -> str:
    return operand.name if isinstance(operand, _Variable) else repr(float(operand))


def _format_list(operands: Sequence[_Operand]) -> str:
    return f"[{', '.join(map(_format_operand, operands))}]"
