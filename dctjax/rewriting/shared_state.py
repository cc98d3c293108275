"""Separates the state that no action affects, such as a clock, a set-point or a random mass.

It is equal in all lanes of one episode, so it and whatever follows from it alone are computed once for them.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from dctjax.rewriting.graph import (
    Graph,
    Operand,
    Variable,
    find_dependents,
    remove_dead_operations,
    select_variables,
)
from dctjax.rewriting.hoisting import split_graph

_MIN_SHARED_SIZE = 8  # operations and variables. Fewer, such as a step counter, do not pay for their kernel.


class TaskGraphs(NamedTuple):
    """The graphs of one step. Each state variable is carried for each lane, shared, or dropped."""

    is_carried: Sequence[bool]
    is_shared: Sequence[bool]
    # From the shared variables, twice, and the noise, to the next shared variables and the samples of the others.
    shared: Graph | None
    observation: Graph  # from the state variables and its samples to the observation
    step: Graph  # from the state variables, actions and its samples to the carried variables, reward and done


def separate_shared_state(graphs: TaskGraphs, action_count: int) -> TaskGraphs:
    """Move what depends on no action into the shared graph, unless the lanes would need an array from it."""
    variable_count = len(graphs.is_carried)
    variables = graphs.step.inputs[:variable_count]
    actions = graphs.step.inputs[variable_count : variable_count + action_count]
    noise = graphs.step.inputs[variable_count + action_count :]
    *next_values, reward, done = graphs.step.outputs
    updates = dict(zip(itertools.compress(variables, graphs.is_carried), next_values, strict=True))
    affected = _find_affected_variables(graphs.step, updates, actions)
    is_carried = [variable in affected for variable in variables]
    is_shared = [variable in updates and variable not in affected for variable in variables]
    if not any(is_shared):
        return graphs

    def split_by_sharing(
        graph: Graph, lane_inputs: Sequence[Variable], noise: Sequence[Variable]
    ) -> tuple[Graph, Graph]:
        state = graph.inputs[:variable_count]
        sampler, remainder = split_graph(
            graph,
            [*itertools.compress(state, is_carried), *lane_inputs],
            [*itertools.compress(state, is_shared), *noise],
        )
        inputs = [*state, *lane_inputs, *select_variables(sampler.outputs)]
        return sampler, dataclasses.replace(remainder, inputs=inputs)

    lane_outputs = [updates[variable] for variable in itertools.compress(variables, is_carried)]
    lane_step = dataclasses.replace(graphs.step, outputs=[*lane_outputs, reward, done])
    step_sampler, step = split_by_sharing(lane_step, actions, noise)
    observation_sampler, observation = split_by_sharing(graphs.observation, [], [])
    samples = [*observation_sampler.outputs, *step_sampler.outputs]
    shared = Graph(
        inputs=[*observation_sampler.inputs, *step_sampler.inputs],
        operations=[*graphs.observation.operations, *graphs.step.operations],
        outputs=[*(updates[variable] for variable in itertools.compress(variables, is_shared)), *samples],
    )
    shared = remove_dead_operations(shared)
    if len(shared.operations) + sum(is_shared) < _MIN_SHARED_SIZE or any(sample.shape for sample in samples):
        return graphs
    return TaskGraphs(
        is_carried=is_carried, is_shared=is_shared, shared=shared, observation=observation, step=step
    )


def _find_affected_variables(
    step: Graph, updates: dict[Variable, Operand], actions: Sequence[Variable]
) -> set[Variable]:
    """Return the state variables that depend on an action after any number of steps."""
    affected: set[Variable] = set()
    while True:
        dependents = find_dependents(step.operations, [*actions, *affected])
        updated = {
            variable
            for variable, value in updates.items()
            if isinstance(value, Variable) and value in dependents
        }
        if updated == affected:
            return affected
        affected = updated
