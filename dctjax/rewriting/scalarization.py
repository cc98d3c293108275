"""Replaces each small array of a graph by scalars.

Indexing, stacking, small products and short loops then happen at trace time. What remains is elementwise
over the lanes, so XLA fuses it into one loop that fills the vector registers. An operation that has no
rule, or whose arrays are large, is kept: its inputs are stacked, and its outputs unstacked.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from dctjax.rewriting.array_rules import ARRAY_RULES
from dctjax.rewriting.graph import (
    Graph,
    Loop,
    Operand,
    Operation,
    Value,
    Variable,
    is_key,
    make_variable,
    remove_dead_operations,
)
from dctjax.rewriting.indexing_rules import INDEXING_RULES
from dctjax.rewriting.linalg_rules import LINALG_RULES
from dctjax.rewriting.scalars import Scalar, ScalarBuilder, make_object_array

MAX_ARRAY_SIZE = 256
"""An operation on a larger array is kept."""

MAX_SPLIT_SIZE = 64
"""A larger input, output or loop carry stays one array."""

MAX_OPERATION_COUNT = 2500
"""The budget of scalar operations in a graph, which bounds its compilation time."""

MAX_UNROLLED_OPERATION_COUNT = 1200
"""A loop that would unroll to more operations stays a loop, with a scalar body."""

_BUFFER_UPDATES = ("slice", "concatenate", "dynamic_update_slice", "scatter", "scatter-add")
_RULES = ARRAY_RULES | INDEXING_RULES | LINALG_RULES
ELEMENTWISE_PRIMITIVES = {
    *("add", "add_any", "sub", "mul", "div", "rem", "neg", "abs", "sign", "min", "max", "clamp", "select_n"),
    *("pow", "integer_pow", "square", "sqrt", "rsqrt", "cbrt", "floor", "ceil", "round", "nextafter"),
    *("exp", "exp2", "expm1", "log", "log1p", "log2", "logistic", "erf", "erfc", "erf_inv", "lgamma"),
    *(
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
    ),
    *("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to", "is_finite", "and", "or", "xor", "not"),
    *("shift_left", "shift_right_arithmetic", "shift_right_logical", "clz", "population_count"),
    *("convert_element_type", "bitcast_convert_type", "one_minus_square", "fma", "fmuladd", "polynomial"),
}


def is_split(operand: Operand) -> bool:
    """Return whether a scalarized graph takes or returns this array as its elements, in row-major order."""
    return 0 < operand.size <= MAX_SPLIT_SIZE and not is_key(operand)


def scalarize_graph(graph: Graph) -> Graph:
    """Return the scalar form of a graph. Each input and output for which `is_split` holds becomes scalars.

    Raises:
        RewriteError: if the result would exceed `MAX_OPERATION_COUNT`.
    """
    input_flags = [is_split(variable) for variable in graph.inputs]
    output_flags = [is_split(output) for output in graph.outputs]
    return _scalarize(graph, input_flags, output_flags, MAX_OPERATION_COUNT)


class _Array:
    """An array of the original graph, as one operand or as scalars. Each form is derived when first needed."""

    def __init__(self, builder: ScalarBuilder, form: Operand) -> None:
        """Take an operand, or a NumPy object array of `Scalar`."""
        self._builder = builder
        self.is_intact_buffer = isinstance(form, Variable) and not is_split(form)
        if isinstance(form, np.ndarray) and form.dtype == object:
            self.elements = form
        else:
            self.operand = form

    @functools.cached_property
    def elements(self) -> np.ndarray:
        operand = self.operand
        operands: Sequence[Operand]
        if isinstance(operand, np.ndarray):
            operands = [np.array(value) for value in operand.flat]
        elif operand.shape:
            operands = outputs = [Variable((), operand.dtype) for _ in range(operand.size)]
            self._builder.add_operation(
                Operation(name="unstack", function=_unstack, inputs=[operand], outputs=outputs)
            )
        else:
            operands = [operand]
        return make_object_array([Scalar(self._builder, element) for element in operands], operand.shape)

    @functools.cached_property
    def operand(self) -> Operand:
        shape = self.elements.shape
        inputs = [element.operand for element in self.elements.flat]
        if not shape:
            return inputs[0]
        if all(isinstance(element, np.ndarray) for element in inputs):
            return np.stack(inputs).reshape(shape)
        output = Variable(shape, inputs[0].dtype)
        self._builder.add_operation(
            Operation(
                name="stack", function=functools.partial(_stack, shape), inputs=inputs, outputs=[output]
            )
        )
        return output

    def get_operands(self, as_elements: bool) -> list[Operand]:
        return [element.operand for element in self.elements.flat] if as_elements else [self.operand]


def _stack(shape: tuple[int, ...], *elements: Value) -> list[jax.Array]:
    return [jnp.stack(elements).reshape(shape)]


def _unstack(array: Value) -> list[jax.Array]:
    return list(jnp.unstack(jnp.ravel(array)))


def _scalarize(graph: Graph, input_flags: Sequence[bool], output_flags: Sequence[bool], budget: int) -> Graph:
    """Scalarize a graph. The flags tell which inputs and outputs are split into elements."""
    builder = ScalarBuilder(budget)
    inputs, arguments = _declare_arrays(builder, graph.inputs, input_flags)
    results = _interpret_graph(builder, graph, arguments)
    outputs = _flatten_arrays(results, output_flags)
    return remove_dead_operations(Graph(inputs, builder.operations, outputs))


def _declare_arrays(
    builder: ScalarBuilder, originals: Sequence[Variable], flags: Sequence[bool]
) -> tuple[list[Variable], list[_Array]]:
    """Return new variables that stand for the originals or their elements, and the arrays that they form."""
    variables = []
    arrays = []
    for original, as_elements in zip(originals, flags, strict=True):
        if as_elements:
            elements = [Variable((), original.dtype) for _ in range(original.size)]
            variables += elements
            scalars = [Scalar(builder, element) for element in elements]
            arrays.append(_Array(builder, make_object_array(scalars, original.shape)))
        else:
            variables.append(make_variable(original))
            arrays.append(_Array(builder, variables[-1]))
    return variables, arrays


def _flatten_arrays(arrays: Sequence[_Array], flags: Sequence[bool]) -> list[Operand]:
    return [
        operand for array, flag in zip(arrays, flags, strict=True) for operand in array.get_operands(flag)
    ]


def _interpret_graph(builder: ScalarBuilder, graph: Graph, arguments: Sequence[_Array]) -> list[_Array]:
    arrays = dict(zip(graph.inputs, arguments, strict=True))

    def read_arrays(operands: Sequence[Operand]) -> list[_Array]:
        return [
            arrays[operand] if isinstance(operand, Variable) else _Array(builder, operand)
            for operand in operands
        ]

    for operation in graph.operations:
        results = _interpret_operation(builder, operation, read_arrays(operation.inputs))
        arrays.update(zip(operation.outputs, results, strict=True))
    return read_arrays(graph.outputs)


def _interpret_operation(builder: ScalarBuilder, operation: Operation, inputs: list[_Array]) -> list[_Array]:
    if isinstance(operation.function, Loop):
        return _interpret_loop(builder, operation, operation.function, inputs)
    results = _apply_rule(builder, operation, inputs)
    if results is None:
        outputs = [make_variable(output) for output in operation.outputs]
        builder.add_operation(
            dataclasses.replace(operation, inputs=[array.operand for array in inputs], outputs=outputs)
        )
        return [_Array(builder, output) for output in outputs]
    return [_Array(builder, result) for result in results]


def _is_small(operand: Operand) -> bool:
    return 0 < operand.size <= MAX_ARRAY_SIZE and not is_key(operand)


def _apply_rule(
    builder: ScalarBuilder, operation: Operation, inputs: list[_Array]
) -> Sequence[np.ndarray] | None:
    """Return the elements of each output, or None if the operation is kept."""
    name = operation.name
    if not all(map(_is_small, [*operation.inputs, *operation.outputs])):
        return None
    output = operation.outputs[0]
    # A long buffer in the state, such as a delay line, would be unstacked and stacked again in each step.
    if name in _BUFFER_UPDATES and not is_split(output) and any(array.is_intact_buffer for array in inputs):
        return None
    if name == "iota":
        return [np.indices(output.shape)[operation.params["dimension"]].astype(output.dtype)]
    if name in _RULES:
        return _RULES[name](operation, *(array.elements for array in inputs))
    # A bitcast between types of different widths changes the rank.
    if name in ELEMENTWISE_PRIMITIVES and (
        name != "bitcast_convert_type" or operation.inputs[0].shape == output.shape
    ):
        params = tuple(sorted(operation.params.items()))
        columns = [np.broadcast_to(array.elements, output.shape).flat for array in inputs]
        results = [
            builder.apply_function(name, operation.function, arguments, output.dtype, params)
            for arguments in zip(*columns, strict=True)
        ]
        return [make_object_array(results, output.shape)]
    return None


def _interpret_loop(
    builder: ScalarBuilder, operation: Operation, loop: Loop, inputs: list[_Array]
) -> list[_Array]:
    """Unroll a loop if that fits the budget. Otherwise, keep it and scalarize its body."""
    invariants, carry, scanned = loop.split_inputs(loop.body.inputs)
    _, stacked = loop.split_outputs(operation.outputs)
    carry_flags = [is_split(variable) for variable in carry]
    invariant_flags = [is_split(variable) for variable in invariants]
    input_flags = [*invariant_flags, *carry_flags, *[False] * len(scanned)]
    output_flags = [*carry_flags, *[False] * len(stacked)]
    body = _scalarize(loop.body, input_flags, output_flags, builder.remaining_budget)

    unrolled_count = loop.length * max(len(body.operations), 1)
    has_small_sequences = all(map(_is_small, [*loop.split_inputs(operation.inputs)[2], *stacked]))
    if has_small_sequences and 0 < unrolled_count <= min(
        MAX_UNROLLED_OPERATION_COUNT, builder.remaining_budget
    ):
        return _unroll_loop(builder, loop, inputs)

    def count_operands(variables: Sequence[Variable]) -> int:
        return sum(variable.size if is_split(variable) else 1 for variable in variables)

    scalar_loop = dataclasses.replace(
        loop, body=body, invariant_count=count_operands(invariants), carry_count=count_operands(carry)
    )
    outputs, results = _declare_arrays(builder, operation.outputs, output_flags)
    builder.add_operation(
        Operation(
            name="scan", function=scalar_loop, inputs=_flatten_arrays(inputs, input_flags), outputs=outputs
        )
    )
    return results


def _unroll_loop(builder: ScalarBuilder, loop: Loop, inputs: list[_Array]) -> list[_Array]:
    invariants, carry, scanned = loop.split_inputs(inputs)
    direction = -1 if loop.is_reversed else 1
    rows = []
    for index in range(loop.length)[::direction]:
        slices = [_Array(builder, array.elements[index, ...]) for array in scanned]
        carry, row = loop.split_outputs(_interpret_graph(builder, loop.body, [*invariants, *carry, *slices]))
        rows.append([array.elements for array in row])
    return [*carry, *(_Array(builder, np.stack(column)) for column in zip(*rows[::direction], strict=True))]
