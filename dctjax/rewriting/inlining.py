"""Converts a jaxpr into a flat graph: calls are inlined, and conditionals become selections."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax.extend import core

from dctjax.rewriting.graph import (
    Graph,
    Loop,
    Operand,
    Operation,
    RewriteError,
    Value,
    Variable,
    make_capture,
    make_variable,
    remove_dead_operations,
)
from dctjax.rewriting.table_search import expand_table_search

MAX_EQUATION_COUNT = 6000
"""A step with more equations, such as that of a physics engine, is not rewritten."""

_MAX_CONSTANT_SIZE = 1024  # A larger constant stays on its device.

# For each call primitive, the parameter that holds the called jaxpr.
_CALLED_JAXPR_PARAMS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def inline_jaxpr(closed_jaxpr: core.ClosedJaxpr) -> Graph:
    """Return the graph of a jaxpr.

    Raises:
        RewriteError: if the jaxpr has side effects or more than `MAX_EQUATION_COUNT` equations.
    """
    if closed_jaxpr.effects:
        raise RewriteError(f"the jaxpr has the side effects {closed_jaxpr.effects}; expected none")
    return _Inliner().build_graph(closed_jaxpr)


class _Inliner:
    def __init__(self) -> None:
        self._operations: list[Operation] = []
        self._equation_count = 0

    def build_graph(self, closed_jaxpr: core.ClosedJaxpr) -> Graph:
        enclosing_operations = self._operations
        self._operations = []
        inputs = [make_variable(aval) for aval in closed_jaxpr.in_avals]
        outputs = self._inline_call(closed_jaxpr, inputs)
        graph = Graph(inputs, self._operations, outputs)
        self._operations = enclosing_operations
        return remove_dead_operations(graph)

    def _inline_call(self, callee: core.ClosedJaxpr, arguments: Sequence[Operand]) -> list[Operand]:
        jaxpr = getattr(callee, "jaxpr", callee)  # Before JAX 0.12, that of `remat2` is not closed.
        constants = [self._add_constant(value) for value in getattr(callee, "consts", [])]
        operands = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read_atom(atom: core.Var | core.Literal) -> Operand:
            if isinstance(atom, core.Literal):
                return np.array(atom.val, make_variable(atom.aval).dtype)
            return operands[atom]

        self._equation_count += len(jaxpr.eqns)
        if self._equation_count > MAX_EQUATION_COUNT:
            raise RewriteError(f"the jaxpr has more than {MAX_EQUATION_COUNT} equations")
        for equation in jaxpr.eqns:
            results = self._inline_equation(equation, [read_atom(atom) for atom in equation.invars])
            operands.update(zip(equation.outvars, results, strict=True))
        return [read_atom(atom) for atom in jaxpr.outvars]

    def _add_constant(self, value: Value) -> Operand:
        variable = make_variable(jax.typeof(value))
        is_concrete = not isinstance(value, jax.core.Tracer) and isinstance(variable.dtype, np.dtype)
        if is_concrete and variable.size <= _MAX_CONSTANT_SIZE:
            return np.array(value, variable.dtype)
        self._operations.append(make_capture(value, variable))
        return variable

    def _inline_equation(self, equation: core.JaxprEqn, inputs: list[Operand]) -> Sequence[Operand]:
        name = equation.primitive.name
        params = equation.params
        if name == "jit" and (expanded := expand_table_search(equation)):
            return self._inline_call(expanded, inputs)
        if _CALLED_JAXPR_PARAMS.get(name) in params:
            return self._inline_call(params[_CALLED_JAXPR_PARAMS[name]], inputs)
        if name == "custom_linear_solve":
            lengths = params["const_lengths"]
            start = lengths.matvec + lengths.vecmat
            arguments = [*inputs[start : start + lengths.solve], *inputs[sum(lengths) :]]
            return self._inline_call(params["jaxprs"].solve, arguments)
        if name == "cond" and _can_evaluate_all_branches(equation):
            return self._select_branch(params["branches"], inputs[0], inputs[1:])

        loop = self._convert_scan(equation) if name == "scan" else None
        operation = Operation(
            name=name,
            function=loop or functools.partial(_bind_equation, equation),
            inputs=inputs,
            outputs=[make_variable(variable.aval) for variable in equation.outvars],
            params=params,
        )
        self._operations.append(operation)
        return operation.outputs

    def _select_branch(
        self, branches: Sequence[core.ClosedJaxpr], index: Operand, arguments: Sequence[Operand]
    ) -> list[Variable]:
        """Evaluate every branch and select one result, as `vmap` does when the lanes differ in `index`."""
        results = []
        for cases in zip(*(self._inline_call(branch, arguments) for branch in branches), strict=True):
            results.append(make_variable(cases[0]))
            self._operations.append(
                Operation(
                    name="select_n", function=_select_case, inputs=[index, *cases], outputs=results[-1:]
                )
            )
        return results

    def _convert_scan(self, equation: core.JaxprEqn) -> Loop | None:
        """Return the loop of a scan. The ranks identify its operands, since the parameters vary by version."""
        body = equation.params["jaxpr"]
        if len(body.in_avals) != len(equation.invars) or len(body.out_avals) != len(equation.outvars):
            return None

        def count_equal_ranks(atoms: Sequence[core.Var | core.Literal], avals: Sequence[object]) -> int:
            pairs = zip(atoms, avals, strict=True)
            return sum(
                len(make_variable(atom.aval).shape) == len(make_variable(aval).shape) for atom, aval in pairs
            )

        carry_count = count_equal_ranks(equation.outvars, body.out_avals)
        return Loop(
            body=self.build_graph(body),
            length=equation.params["length"],
            is_reversed=equation.params["reverse"],
            invariant_count=count_equal_ranks(equation.invars, body.in_avals) - carry_count,
            carry_count=carry_count,
        )


def _can_evaluate_all_branches(equation: core.JaxprEqn) -> bool:
    """Return false if a branch is for another platform, or has a loop that may not end unless it is selected."""
    return not equation.params.get("branches_platforms") and not _has_while_loop(equation)


def _has_while_loop(equation: core.JaxprEqn) -> bool:
    nested = [inner for jaxpr in core.jaxprs_in_params(equation.params) for inner in jaxpr.eqns]
    return equation.primitive.name == "while" or any(map(_has_while_loop, nested))


def _select_case(index: Value, *cases: Value) -> list[jax.Array]:
    return [jax.lax.select_n(index, *cases)]


def _bind_equation(equation: core.JaxprEqn, *arguments: Value) -> list[jax.Array]:
    primitive = equation.primitive
    with equation.ctx.manager:  # It holds the PRNG settings under which the equation was traced.
        results = primitive.bind(*arguments, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]
