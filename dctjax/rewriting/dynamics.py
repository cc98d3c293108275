"""Rewrites the `observe` and `step` of one episode as functions of many lanes."""

import dataclasses
import enum
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from dctjax.rewriting.fusion import MAX_LOOP_ACCESSES, MAX_LOOP_STORES, fuse_lane_variables
from dctjax.rewriting.graph import (
    Graph,
    Loop,
    Operand,
    Operation,
    RewriteError,
    Variable,
    collapse_graph,
    find_dependents,
    find_used_variables,
    make_variable,
    remove_dead_operations,
)
from dctjax.rewriting.hoisting import evaluate_invariants, hoist_noise
from dctjax.rewriting.inlining import inline_jaxpr
from dctjax.rewriting.lane_evaluation import LaneEvaluator
from dctjax.rewriting.scalarization import MAX_ARRAY_SIZE, is_split, scalarize_graph
from dctjax.rewriting.shared_state import TaskGraphs, separate_shared_state

PyTree = Any

_DATA_MOVEMENTS = (
    "capture",
    "stack",
    "unstack",
    "gather",
    "dynamic_slice",
    "slice",
    "squeeze",
    "concatenate",
)

LaneState = list[jax.Array | None]
"""The variables of a state, each with the lanes first. None stands for one that is shared or unused."""


class RewriteLevel(enum.IntEnum):
    """The passes that a step admits. Each level includes the one before."""

    UNCHANGED = 0
    HOISTED = 1
    SCALARIZED = 2


@dataclass(frozen=True)
class LaneDynamics:
    """The functions of a task, for many lanes at once."""

    level: RewriteLevel
    targets_cpu: bool
    state_structure: jax.tree_util.PyTreeDef
    state_leaves: Sequence[Variable]
    noise_graph: Graph  # from the noise source to the samples
    graphs: TaskGraphs

    def split_state(self, state: PyTree) -> LaneState:
        """Convert a state of the task, whose leaves have the lanes first."""
        pairs = zip(self._list_variables(state), self.graphs.is_carried, strict=True)
        return [variable if is_carried else None for variable, is_carried in pairs]

    def select_shared_state(self, state: PyTree) -> list[jax.Array]:
        """Return the shared variables of a state of the task, whose leaves have the episodes first."""
        return list(itertools.compress(self._list_variables(state), self.graphs.is_shared))

    def step_shared_state(
        self, shared_state: list[jax.Array], samples: list[jax.Array]
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        """Return the next shared variables, and the samples for `observe` and `step`, with the episodes first."""
        if self.graphs.shared is None:
            return shared_state, samples
        evaluator = LaneEvaluator(len(shared_state[0]), self.targets_cpu)
        outputs = evaluator.evaluate_graph(self.graphs.shared, [*shared_state, *shared_state, *samples])
        outputs = fuse_lane_variables(outputs)
        return outputs[: len(shared_state)], outputs[len(shared_state) :]

    def merge_state(self, state: LaneState) -> PyTree:
        """Undo `split_state`. This requires `needs_full_state`."""
        variables = (variable for variable in state if variable is not None)
        leaves = [
            jnp.stack([next(variables) for _ in range(leaf.size)], 1).reshape(-1, *leaf.shape)
            if self._is_split(leaf)
            else next(variables)
            for leaf in self.state_leaves
        ]
        return self.state_structure.unflatten(leaves)

    def sample_noise(self, source: PyTree) -> list[jax.Array]:
        """Return the samples of one step of one episode. `source` is what the task's `step` takes as its noise."""
        samples = self.noise_graph(*jax.tree.leaves(source))
        return self._split_arrays([jnp.asarray(sample) for sample in samples], 0)

    @property
    def is_fusible(self) -> bool:
        """Whether observing and stepping need only elementwise operations and table lookups."""
        return all(
            _is_fusible(graph)
            for graph in (self.graphs.shared, self.graphs.observation, self.graphs.step)
            if graph
        )

    @property
    def operation_count(self) -> int:
        """The operations of a step that each lane computes."""
        return len(self.graphs.step.operations)

    def count_noise_values(self) -> int:
        """Return the number of elements that `sample_noise` returns."""
        return sum(sample.size for sample in self.noise_graph.outputs)

    def observe(
        self, state: LaneState, samples: Sequence[jax.Array], lane_count: int
    ) -> list[jax.Array] | jax.Array:
        """Return the flat observation: a list of (lanes,) arrays, or one (inputs, lanes) array if it is long."""
        arguments = [*state, *samples[: self._observation_sample_count]]
        outputs = LaneEvaluator(lane_count, self.targets_cpu).evaluate_graph(
            self.graphs.observation, arguments
        )
        if outputs[0].ndim == 1:
            return outputs
        return list(outputs[0].T) if is_split(self.graphs.observation.outputs[0]) else outputs[0].T

    def step(
        self, state: LaneState, actions: Sequence[jax.Array], samples: Sequence[jax.Array]
    ) -> tuple[LaneState, jax.Array, jax.Array]:
        """Return the next state, the reward and the done flag. All arrays have the lanes first."""
        evaluator = LaneEvaluator(len(actions[0]), self.targets_cpu)
        arguments = [*state, *actions, *samples[self._observation_sample_count :]]
        *variables, reward, done = evaluator.evaluate_graph(self.graphs.step, arguments)
        remaining = iter(variables)
        return (
            [next(remaining) if is_carried else None for is_carried in self.graphs.is_carried],
            reward,
            done,
        )

    @property
    def _observation_sample_count(self) -> int:
        return len(self.graphs.observation.inputs) - len(self.graphs.is_carried)

    def _list_variables(self, state: PyTree) -> list[jax.Array]:
        pairs = zip(jax.tree.leaves(state), self.state_leaves, strict=True)
        return self._split_arrays([jnp.asarray(array, leaf.dtype) for array, leaf in pairs], 1)

    def _is_split(self, operand: Operand) -> bool:
        return self.level == RewriteLevel.SCALARIZED and is_split(operand)

    def _split_arrays(self, arrays: Sequence[jax.Array], batch_rank: int) -> list[jax.Array]:
        variables: list[jax.Array] = []
        for array in arrays:
            if array.ndim > batch_rank and self._is_split(Variable(array.shape[batch_rank:], array.dtype)):
                variables += jnp.unstack(array.reshape(*array.shape[:batch_rank], -1), axis=-1)
            else:
                variables.append(array)
        return variables


def rewrite_dynamics(
    observe: Callable[[PyTree], jax.Array],
    step: Callable[[PyTree, list[jax.Array], PyTree], tuple[PyTree, jax.Array, jax.Array]],
    *,
    state: PyTree,
    action_count: int,
    noise_source: PyTree,
    targets_cpu: bool,
    needs_full_state: bool = True,
    shares_state: bool = False,
) -> LaneDynamics:
    """Apply the passes that the functions admit. The results equal those of `vmap`, up to rounding.

    The functions may close over traced values. Call this in the trace that will use the result, outside
    the episode loop: what depends only on such values is computed here.

    Args:
        observe: maps a state to an array.
        step: maps a state, a list of float scalars and a noise source to the next state, the reward and
            the done flag.
        state: the shapes and dtypes of one episode's state.
        action_count: the length of the list.
        noise_source: the shapes and dtypes of one step's noise source, usually a PRNG key.
        targets_cpu: whether the program is compiled for a CPU.
        needs_full_state: whether to update the variables that affect no observation, reward or done flag.
        shares_state: whether to separate the variables that no action affects. `needs_full_state` prevents it.
    """
    state = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), state)
    leaves, structure = jax.tree.flatten(state)

    def step_flat(state: PyTree, actions: list[jax.Array], source: PyTree) -> list[jax.Array]:
        next_state, reward, done = step(state, actions, source)
        next_state = jax.tree.map(lambda leaf, array: jnp.asarray(array, leaf.dtype), state, next_state)
        return [*jax.tree.leaves(next_state), jnp.asarray(reward, float), jnp.asarray(done, bool)]

    actions = [jax.ShapeDtypeStruct((), jnp.result_type(float))] * action_count
    step_jaxpr = jax.make_jaxpr(step_flat)(state, actions, noise_source)
    observe_jaxpr = jax.make_jaxpr(lambda state: jnp.asarray(observe(state), float).ravel())(state)
    level, noise_graph, step_graph = _rewrite_step(step_jaxpr, len(jax.tree.leaves(noise_source)))
    observation_graph = _rewrite_observe(observe_jaxpr, level)

    variable_count = len(observation_graph.inputs)
    graphs = TaskGraphs(
        is_carried=[True] * variable_count,
        is_shared=[False] * variable_count,
        shared=None,
        observation=observation_graph,
        step=step_graph,
    )
    if level == RewriteLevel.SCALARIZED and not needs_full_state:
        is_carried, step_graph = _remove_unused_state(step_graph, observation_graph)
        graphs = graphs._replace(is_carried=is_carried, step=step_graph)
        if shares_state:
            graphs = separate_shared_state(graphs, action_count)

    def hoist_invariants(graph: Graph) -> Graph:
        """On a GPU, repeating scalar operations in each step costs less than their own kernels."""
        return graph if not targets_cpu and _is_fusible(graph) else evaluate_invariants(graph)

    return LaneDynamics(
        level=level,
        targets_cpu=targets_cpu,
        state_structure=structure,
        state_leaves=[make_variable(leaf) for leaf in leaves],
        noise_graph=noise_graph,
        graphs=graphs._replace(
            shared=graphs.shared and hoist_invariants(graphs.shared),
            observation=hoist_invariants(graphs.observation),
            step=hoist_invariants(graphs.step),
        ),
    )


def _is_fusible(graph: Graph) -> bool:
    return all(
        _is_fusible(operation.function.body)
        if isinstance(operation.function, Loop)
        else operation.is_elementwise or operation.name in _DATA_MOVEMENTS
        for operation in graph.operations
    )


def _rewrite_step(jaxpr: core.ClosedJaxpr, noise_count: int) -> tuple[RewriteLevel, Graph, Graph]:
    """Return the level that a step admits, its noise graph and its step graph."""
    try:
        noise_graph, step_graph = hoist_noise(inline_jaxpr(jaxpr), noise_count)
    except RewriteError:
        step_graph = _wrap_jaxpr(jaxpr)
        sources = step_graph.inputs[len(step_graph.inputs) - noise_count :]
        return RewriteLevel.UNCHANGED, Graph(sources, [], sources), step_graph
    try:
        scalar_graph = _scalarize_small_graph(step_graph)
        _check_fits_one_loop(scalar_graph)
        return RewriteLevel.SCALARIZED, noise_graph, scalar_graph
    except RewriteError:
        return RewriteLevel.HOISTED, noise_graph, collapse_graph(step_graph)


def _rewrite_observe(jaxpr: core.ClosedJaxpr, level: RewriteLevel) -> Graph:
    if level != RewriteLevel.SCALARIZED:
        return _wrap_jaxpr(jaxpr)
    try:
        return _scalarize_small_graph(inline_jaxpr(jaxpr))
    except RewriteError:
        return scalarize_graph(_wrap_jaxpr(jaxpr))  # This only stacks the state again.


def _scalarize_small_graph(graph: Graph) -> Graph:
    """Scalarize a graph, unless it computes a large array for each lane, which would dominate its time."""
    computed = find_dependents(graph.operations, graph.inputs).difference(graph.inputs)
    size = max((variable.size for variable in computed), default=0)
    if size > MAX_ARRAY_SIZE:
        raise RewriteError(
            f"the graph computes an array of {size} elements; at most {MAX_ARRAY_SIZE} are scalarized"
        )
    return scalarize_graph(graph)


def _check_fits_one_loop(graph: Graph) -> None:
    """Reject a scalar step that updates too many variables to be vectorized. Its arrays are then faster."""
    elementwise = [operation for operation in graph.operations if operation.is_elementwise]
    stacks = [operation for operation in graph.operations if operation.name == "stack"]
    computed = {output for operation in elementwise for output in operation.outputs}
    load_count = len(find_used_variables(Graph([], elementwise, [])).keys() - computed)
    store_count = len(find_used_variables(Graph([], stacks, graph.outputs)).keys() & computed)
    if store_count > MAX_LOOP_STORES or load_count + store_count > MAX_LOOP_ACCESSES:
        raise RewriteError(
            f"the step loads {load_count} scalars and stores {store_count}, too many for one loop"
        )


def _wrap_jaxpr(jaxpr: core.ClosedJaxpr) -> Graph:
    """Return a graph of one operation that evaluates the jaxpr unchanged."""
    inputs = [make_variable(aval) for aval in jaxpr.in_avals]
    outputs = [make_variable(aval) for aval in jaxpr.out_avals]
    operation = Operation(name="call", function=core.jaxpr_as_fun(jaxpr), inputs=inputs, outputs=outputs)
    return Graph(inputs, [operation], outputs)


def _remove_unused_state(step_graph: Graph, observation_graph: Graph) -> tuple[list[bool], Graph]:
    """Return which state variables affect an observation, reward or done flag, and the step of only those."""
    *next_variables, reward, done = step_graph.outputs
    observed = find_used_variables(observation_graph)
    is_carried = [variable in observed for variable in observation_graph.inputs]
    while True:
        outputs = [variable for variable, flag in zip(next_variables, is_carried, strict=True) if flag]
        graph = remove_dead_operations(dataclasses.replace(step_graph, outputs=[*outputs, reward, done]))
        used = find_used_variables(graph)
        updated = [flag or variable in used for flag, variable in zip(is_carried, graph.inputs, strict=False)]
        if updated == is_carried:
            return is_carried, graph
        is_carried = updated
