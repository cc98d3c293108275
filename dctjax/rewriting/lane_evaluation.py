"""Evaluates the graph of one episode for many lanes at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from dctjax.rewriting.fusion import PackedCarry, fuse_arrays, pack_carry
from dctjax.rewriting.graph import Graph, Loop, Operand, Operation, Value, read_operands
from dctjax.rewriting.staging import Stage, split_into_stages
from dctjax.rewriting.vector_math import find_vector_function

_BROADCASTING_PRIMITIVES = (
    "add",
    "sub",
    "mul",
    "div",
    "min",
    "max",
)  # These accept a scalar beside an array.


@dataclass(frozen=True)
class LaneEvaluator:
    """Acts like `vmap` of a graph. A value that differs between lanes has the lanes as an extra first axis."""

    lane_count: int
    targets_cpu: bool

    def evaluate_graph(self, graph: Graph, arguments: Sequence[Value | None]) -> list[jax.Array]:
        """Return the outputs, each with a lane axis. An argument that the graph does not read may be None."""
        values = {
            variable: value
            for variable, value in zip(graph.inputs, arguments, strict=True)
            if value is not None
        }
        for stage in split_into_stages(graph) if self.targets_cpu else [Stage(graph.operations, [])]:
            for operation in stage.operations:
                results = self._evaluate_operation(operation, read_operands(values, operation.inputs))
                values.update(zip(operation.outputs, results, strict=True))
            stored = [
                variable
                for variable in stage.stored_variables
                if not variable.shape and jnp.ndim(values[variable])
            ]
            values.update(zip(stored, fuse_arrays(read_operands(values, stored)), strict=True))
        return self._broadcast_to_lanes(graph.outputs, read_operands(values, graph.outputs))

    def _broadcast_to_lanes(self, operands: Sequence[Operand], values: Sequence[Value]) -> list[jax.Array]:
        pairs = zip(operands, values, strict=True)
        return [jnp.broadcast_to(value, (self.lane_count, *operand.shape)) for operand, value in pairs]

    def _evaluate_operation(self, operation: Operation, arguments: list[Value]) -> Sequence[Value]:
        pairs = zip(operation.inputs, arguments, strict=True)
        lane_axes = [0 if jnp.ndim(value) > len(operand.shape) else None for operand, value in pairs]
        if 0 not in lane_axes:
            return operation.function(*arguments)
        if isinstance(operation.function, Loop):
            return self._evaluate_loop(operation.function, operation.inputs, arguments)
        if not operation.is_elementwise:
            return jax.vmap(operation.function, tuple(lane_axes))(*arguments)
        if self.targets_cpu and (function := find_vector_function(operation)):
            return [function(*arguments)]
        if operation.name in _BROADCASTING_PRIMITIVES or None not in lane_axes:
            return operation.function(*arguments)
        return operation.function(*self._broadcast_to_lanes(operation.inputs, arguments))

    def _evaluate_loop(
        self, loop: Loop, operands: Sequence[Operand], arguments: list[Value]
    ) -> list[jax.Array]:
        invariants, initial_carry, scanned = loop.split_inputs(arguments)
        _, carry_operands, scanned_operands = loop.split_inputs(operands)
        sequences = [
            jnp.swapaxes(value, 0, 1) if jnp.ndim(value) > len(operand.shape) else value
            for operand, value in zip(scanned_operands, scanned, strict=True)
        ]

        def run_body(
            carry: PackedCarry[list[jax.Array]], slices: list[Value]
        ) -> tuple[PackedCarry[list[jax.Array]], list[jax.Array]]:
            outputs = self.evaluate_graph(loop.body, [*invariants, *carry.unpack(), *slices])
            next_carry, row = loop.split_outputs(outputs)
            return pack_carry(next_carry, self.targets_cpu), row

        packed = pack_carry(self._broadcast_to_lanes(carry_operands, initial_carry), self.targets_cpu)
        packed, stacked = jax.lax.scan(run_body, packed, sequences, loop.length, loop.is_reversed)
        return [*packed.unpack(), *(jnp.swapaxes(array, 0, 1) for array in stacked)]
