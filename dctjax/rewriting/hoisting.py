"""Moves out of the episode loop what does not depend on the state or the action."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from dctjax.rewriting.graph import (
    Graph,
    Item,
    Loop,
    Operation,
    RewriteError,
    Variable,
    find_dependents,
    find_used_variables,
    make_capture,
    make_variable,
    remove_dead_operations,
    select_variables,
)

MAX_NOISE_SIZE = 1024
"""The most values that one step may sample ahead. It bounds the memory of a block of steps."""


def hoist_noise(step: Graph, noise_count: int) -> tuple[Graph, Graph]:
    """Split a graph whose last `noise_count` inputs are the source of its noise, such as a PRNG key.

    Returns:
        The graph from those inputs to the samples, and the graph from the other inputs and the samples
        to the outputs of `step`.

    Raises:
        RewriteError: if the samples, or an array that they are computed from, exceed `MAX_NOISE_SIZE`.
    """
    noise_start = len(step.inputs) - noise_count
    sampler, remainder = _split_graph_and_loops(step, step.inputs[:noise_start], step.inputs[noise_start:])
    noise = find_dependents(sampler.operations, sampler.inputs)
    size = max([sum(sample.size for sample in sampler.outputs), *(variable.size for variable in noise)])
    if size > MAX_NOISE_SIZE:
        raise RewriteError(f"a step samples {size} values; at most {MAX_NOISE_SIZE} are hoisted")
    return sampler, remainder


def evaluate_invariants(graph: Graph) -> Graph:
    """Evaluate now, in the enclosing trace, what depends on no input, such as a ratio of two task fields."""
    varying = find_dependents(graph.operations, graph.inputs)
    inverted = [part for operation in graph.operations for part in _invert_divisor(operation, varying)]
    graph = dataclasses.replace(graph, operations=inverted)
    operations = [operation for operation in graph.operations if not varying.isdisjoint(operation.outputs)]
    used = find_used_variables(dataclasses.replace(graph, operations=operations))
    invariants = [variable for variable in used if variable not in varying]
    values = remove_dead_operations(Graph([], graph.operations, invariants))()
    captures = [make_capture(value, variable) for value, variable in zip(values, invariants, strict=True)]
    return dataclasses.replace(graph, operations=[*captures, *operations])


def _invert_divisor(operation: Operation, varying: set[Variable]) -> list[Operation]:
    """Replace a division by an invariant with a product, as XLA does for a division by a constant."""
    if operation.name != "div" or not operation.is_elementwise or operation.outputs[0].dtype.kind != "f":
        return [operation]
    dividend, divisor = operation.inputs
    if not isinstance(divisor, Variable) or divisor in varying or operation.outputs[0] not in varying:
        return [operation]
    reciprocal = make_variable(divisor)
    return [
        dataclasses.replace(operation, inputs=[np.ones((), divisor.dtype), divisor], outputs=[reciprocal]),
        dataclasses.replace(
            operation,
            name="mul",
            function=lambda *factors: [jax.lax.mul(*factors)],
            inputs=[dividend, reciprocal],
        ),
    ]


def _split_graph_and_loops(
    graph: Graph, lane_inputs: Sequence[Variable], noise_inputs: Sequence[Variable]
) -> tuple[Graph, Graph]:
    operations = _split_loops(graph.operations, lane_inputs, noise_inputs)
    return split_graph(dataclasses.replace(graph, operations=operations), lane_inputs, noise_inputs)


def split_graph(
    graph: Graph, lane_inputs: Sequence[Variable], noise_inputs: Sequence[Variable]
) -> tuple[Graph, Graph]:
    """Split off what depends on `noise_inputs` but not on `lane_inputs`. Both parts compute any constants."""
    hoisted = find_dependents(graph.operations, noise_inputs) - find_dependents(graph.operations, lane_inputs)
    # A broadcast stays in the loop, where it is free. Hoisting it would only enlarge the samples.
    kept = [
        operation
        for operation in graph.operations
        if hoisted.isdisjoint(operation.outputs) or operation.name == "broadcast_in_dim"
    ]
    remainder = remove_dead_operations(Graph(lane_inputs, kept, graph.outputs))
    computed = {output for operation in remainder.operations for output in operation.outputs}
    hoisted -= computed
    samples = [variable for variable in find_used_variables(remainder) if variable in hoisted]
    sampler = remove_dead_operations(Graph(noise_inputs, graph.operations, samples))
    return sampler, dataclasses.replace(remainder, inputs=[*lane_inputs, *samples])


def _split_loops(
    operations: Sequence[Operation], lane_inputs: Sequence[Variable], noise_inputs: Sequence[Variable]
) -> list[Operation]:
    """Replace each loop that samples noise for its lanes by a loop that samples and a loop that consumes."""
    lane_variables = set(lane_inputs)
    noise_variables = set(noise_inputs)
    results = []
    for operation in operations:
        parts = [operation]
        inputs = select_variables(operation.inputs)
        is_mixed = not lane_variables.isdisjoint(inputs) and not noise_variables.isdisjoint(inputs)
        if is_mixed and isinstance(operation.function, Loop):
            is_lane_input = [isinstance(x, Variable) and x in lane_variables for x in operation.inputs]
            parts = _split_loop(operation, operation.function, is_lane_input)
        for part in parts:
            if not lane_variables.isdisjoint(select_variables(part.inputs)):
                lane_variables.update(part.outputs)
            elif not noise_variables.isdisjoint(select_variables(part.inputs)):
                noise_variables.update(part.outputs)
        results += parts
    return results


def _split_loop(operation: Operation, loop: Loop, is_lane_input: list[bool]) -> list[Operation]:
    """Apply loop fission. A loop that derives no key and no random bits is left as it is."""
    body, is_lane_input = _propagate_through_carry(loop, is_lane_input)
    is_lane_invariant, is_lane_carry, _ = loop.split_inputs(is_lane_input)
    noise_inputs, lane_inputs = _partition_items(body.inputs, is_lane_input)
    noise_operands, lane_operands = _partition_items(operation.inputs, is_lane_input)
    next_carry, stacked = loop.split_outputs(body.outputs)
    next_noise_carry, next_lane_carry = _partition_items(next_carry, is_lane_carry)
    final_carry, final_stacked = loop.split_outputs(operation.outputs)
    final_noise_carry, final_lane_carry = _partition_items(final_carry, is_lane_carry)

    consumer = dataclasses.replace(body, outputs=[*next_lane_carry, *stacked])
    sampler, remainder = _split_graph_and_loops(consumer, lane_inputs, noise_inputs)
    if not any(part.name.startswith(("random_", "scan")) for part in sampler.operations):
        return [operation]
    samples = [Variable((loop.length, *sample.shape), sample.dtype) for sample in sampler.outputs]
    noise_carry_graph = remove_dead_operations(Graph(noise_inputs, body.operations, next_noise_carry))
    operations = list(dict.fromkeys([*sampler.operations, *noise_carry_graph.operations]))
    sampling_loop = dataclasses.replace(
        loop,
        body=Graph(noise_inputs, operations, [*next_noise_carry, *sampler.outputs]),
        invariant_count=is_lane_invariant.count(False),
        carry_count=len(next_noise_carry),
    )
    consuming_loop = dataclasses.replace(
        loop, body=remainder, invariant_count=is_lane_invariant.count(True), carry_count=len(next_lane_carry)
    )
    return [
        Operation(
            name="scan", function=sampling_loop, inputs=noise_operands, outputs=[*final_noise_carry, *samples]
        ),
        Operation(
            name="scan",
            function=consuming_loop,
            inputs=[*lane_operands, *samples],
            outputs=[*final_lane_carry, *final_stacked],
        ),
    ]


def _propagate_through_carry(loop: Loop, is_lane_input: list[bool]) -> tuple[Graph, list[bool]]:
    """Return the body with its loops split, and which inputs depend on the lane in any iteration."""
    while True:
        noise_inputs, lane_inputs = _partition_items(loop.body.inputs, is_lane_input)
        operations = _split_loops(loop.body.operations, lane_inputs, noise_inputs)
        lane_variables = find_dependents(operations, lane_inputs)
        updated = list(is_lane_input)
        for index, output in enumerate(loop.split_outputs(loop.body.outputs)[0], loop.invariant_count):
            updated[index] |= isinstance(output, Variable) and output in lane_variables
        if updated == is_lane_input:
            return dataclasses.replace(loop.body, operations=operations), updated
        is_lane_input = updated


def _partition_items(items: Sequence[Item], flags: Sequence[bool]) -> tuple[list[Item], list[Item]]:
    """Return the items whose flag is false, and those whose flag is true."""
    pairs = list(zip(items, flags, strict=True))
    return [item for item, flag in pairs if not flag], [item for item, flag in pairs if flag]
