"""The expected values come from `vmap` of the original functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from dctjax.rewriting import inlining, scalarization
from dctjax.rewriting.dynamics import RewriteLevel, rewrite_dynamics

LANE_COUNT = 24
ACTION_COUNT = 2
TABLE = np.linspace(-1, 1, 2000, dtype=np.float32)
FAST_COMPILATION = {"xla_backend_optimization_level": 0}


def to_index(value, count):
    """Return an integer in -count..2 count, so that negative and out-of-bounds indices occur."""
    return jnp.floor(value * 37).astype(jnp.int32) % (3 * count) - count


def make_matrix(x):
    return jnp.outer(x[:3], x[1:]) * 0.2 + jnp.eye(3)[::-1] * 2


def make_definite_matrix(x):
    return jnp.outer(x[:3], x[:3]) + jnp.eye(3)


def add_substep_noise(x, key, length):
    def run_substep(carry, _):
        x, key = carry
        key, subkey = jax.random.split(key)
        return (0.9 * x[::-1] + 0.1 * jax.random.uniform(subkey, (4,)), key), x[0]

    (x, _), history = lax.scan(run_substep, (x, key), length=length)
    return x + history.mean()


# Each maps a vector of 4 floats and a key to an array. Random tasks chain them.
SCALARIZED_BLOCKS = {
    "cross": lambda x, key: jnp.append(jnp.cross(x[:3], x[1:]), jnp.linalg.norm(x)),
    "movement": lambda x, key: jnp.tile(jnp.roll(x, 1), 2).reshape(2, 4).T[::-1, 1] + jnp.split(x, [1])[0],
    "pad": lambda x, key: lax.pad(x, x[0], [(-1, 2, 1)]) + jnp.pad(x, 2, mode="reflect"),
    "products": lambda x, key: jnp.einsum("bij,jb->ib", jnp.outer(x, x).reshape(4, 2, 2), jnp.stack([x, -x])),
    "reductions": lambda x, key: jnp.stack([x.max(), x.prod(), (x > 0).any(), (x > -1).all(), (x > 0).sum()]),
    "cumulative": lambda x, key: jnp.cumsum(x) + lax.cummax(x, reverse=True) + jnp.cumprod(x),
    "extrema": lambda x, key: x + jnp.argmax(x) - jnp.argmin(jnp.round(x)),
    "sort": lambda x, key: jnp.sort(x) + jnp.argsort(jnp.round(x)),
    "constant_index": lambda x, key: x.at[jnp.array([0, 0, 9])].add(x[jnp.array([3, -2, 1])]).at[1].set(2.0),
    "traced_index": lambda x, key: x.at[to_index(x[0], 4)].set(x[to_index(x[1], 4)]),
    "fill": lambda x, key: jnp.outer(x, x).at[to_index(x[:2], 4), 1:].get(mode="fill", fill_value=0.5),
    "clip": lambda x, key: x.at[to_index(x[:2], 4)].max(x[2:], mode="clip"),
    "batched_index": lambda x, key: jnp.take_along_axis(x.reshape(2, 2), (x[:2, None] > 0) * 1, 1),
    "window": lambda x, key: lax.dynamic_update_slice(
        x, lax.dynamic_slice(-x, [to_index(x[0], 3)], [2]), [to_index(x[1], 3)]
    ),
    "solve": lambda x, key: jnp.linalg.solve(make_matrix(x), x[1:]),
    "inverse": lambda x, key: jnp.linalg.inv(make_matrix(x)),
    "cholesky": lambda x, key: jnp.linalg.cholesky(make_definite_matrix(x)),
    "triangular": lambda x, key: lax.linalg.triangular_solve(
        make_definite_matrix(x), jnp.stack([x[1:], x[:3]]), transpose_a=True
    ),
    "trigonometry": lambda x, key: jnp.sin(5 * x) * jnp.cos(x[0]) + jnp.arctan2(x, x[1]) + (x * 9) % 2.5,
    "activations": lambda x, key: jax.nn.relu(x) + jax.nn.softmax(x) + jax.checkpoint(jax.nn.softplus)(x),
    "gradient": lambda x, key: jax.grad(lambda x: jnp.sum(jnp.tanh(x[:2] * x[2:]) ** 2))(x),
    "switch": lambda x, key: lax.switch(
        to_index(x[0], 3), [lambda: x, lambda: -x, lambda: jax.random.uniform(key, (4,))]
    ),
    "short_loop": lambda x, key: lax.fori_loop(0, 3, lambda i, x: x.at[i + 1].add(0.5 * x[i]), x),
    "reversed_scan": lambda x, key: lax.scan(lambda c, y: (c + y, c * y), 0.5, x, reverse=True)[1],
    "noisy_loop": lambda x, key: add_substep_noise(x, key, 3),
    "nested_loop": lambda x, key: lax.scan(
        lambda x, key: (add_substep_noise(x, key, 2), None), x, jax.random.split(key, 2)
    )[0],
    "interpolation": lambda x, key: jnp.interp(x[:2], jnp.array([-1, -0.2, 0.1, 1]), x),
    "tied_search": lambda x, key: sum(
        scale * jnp.searchsorted(jnp.array([-1, 0, 0, 1]), jnp.append(jnp.round(x), jnp.nan), side)
        for scale, side in ((0.1, "left"), (0.03, "right"))
    ),
    "fractional_power": lambda x, key: jnp.maximum(x, 0) ** 1.3 + (abs(x) + 0.5) ** -0.7 + x**2.0,
    "noise": lambda x, key: x + jax.random.uniform(key, (4,), minval=x[0], maxval=3.0),
}
PARTLY_SCALARIZED_BLOCKS = {
    "long_loop": lambda x, key: add_substep_noise(x, key, 200),
    "while": lambda x, key: lax.while_loop(lambda x: abs(x).max() > 0.3, lambda x: x / 2, x),
    "table": lambda x, key: x + jnp.asarray(TABLE)[to_index(x[0], 2000)],
    "long_interpolation": lambda x, key: jnp.interp(x, TABLE[::10], TABLE[::-10] ** 2),
    "state_dependent_key": lambda x, key: x + jax.random.uniform(jax.random.fold_in(key, x[0] > 0)),
    "no_rule": lambda x, key: lax.top_k(x, 2)[0] + jnp.fft.rfft(x)[:2].imag,
    "custom_scatter": lambda x, key: x.at[1].apply(jnp.square),
}
BLOCKS = SCALARIZED_BLOCKS | PARTLY_SCALARIZED_BLOCKS


def make_task(blocks):
    """Return the functions of a task whose state is a vector and a counter."""

    def observe(state):
        return jnp.outer(state["x"][:2], state["x"]) * state["count"]

    def step(state, actions, key):
        x = state["x"] + 0.1 * jnp.array([*actions, 0.0, 1.0])
        for block in blocks:
            result = jnp.ravel(block(x, key)).astype(float)
            x = 0.5 * x + jnp.tanh(jnp.resize(result, 4))
        reward = result @ np.linspace(1, 2, len(result))
        return {"x": x, "count": state["count"] + (x[0] > 0)}, reward, x[1] > 0.5

    return observe, step


def make_states(seed):
    generator = np.random.default_rng(seed)
    return {
        "x": generator.uniform(-1.5, 1.5, (LANE_COUNT, 4)).astype(np.float32),
        "count": generator.integers(0, 5, LANE_COUNT, dtype=np.int32),
    }


def rewrite(observe, step, states, action_count=ACTION_COUNT, **options):
    return rewrite_dynamics(
        observe,
        step,
        state=jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), states),
        action_count=action_count,
        noise_source=jax.random.key(0),
        **{"targets_cpu": True} | options,
    )


def check_equivalence(observe, step, states, action_count=ACTION_COUNT, **options):
    """Compare one step in all lanes, and return the rewritten dynamics."""
    dynamics = rewrite(observe, step, states, action_count, **options)
    actions = list(np.random.default_rng(1).normal(size=(action_count, LANE_COUNT)).astype(np.float32))
    keys = jax.random.split(jax.random.key(2), LANE_COUNT)

    def run_both(states, actions, keys):
        expected = (
            jax.vmap(lambda state: observe(state).ravel())(states),
            *jax.vmap(step)(states, actions, keys),
        )
        variables = dynamics.split_state(states)
        observation = jnp.asarray(dynamics.observe(variables, [], LANE_COUNT)).T
        variables, reward, done = dynamics.step(variables, actions, jax.vmap(dynamics.sample_noise)(keys))
        return (observation, dynamics.merge_state(variables), reward, done), expected

    actual, expected = jax.jit(run_both, compiler_options=FAST_COMPILATION)(states, actions, keys)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for actual_leaf, expected_leaf in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.float64(actual_leaf), np.float64(expected_leaf), rtol=1e-4, atol=1e-4)
    return dynamics


def list_kept_operations(graph):
    return [operation.name for operation in graph.operations if not operation.is_elementwise]


@pytest.mark.parametrize("name", BLOCKS)
def test_block_matches_vmap(name):
    dynamics = check_equivalence(*make_task([BLOCKS[name]]), make_states(0))
    assert dynamics.level == RewriteLevel.SCALARIZED
    is_fully_scalar = set(list_kept_operations(dynamics.graphs.step)) <= {"capture"}
    assert is_fully_scalar == (name in SCALARIZED_BLOCKS)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_task_matches_vmap(seed):
    names = np.random.default_rng(seed).choice(sorted(BLOCKS), 4)
    check_equivalence(
        *make_task([BLOCKS[name] for name in names]), make_states(seed), targets_cpu=seed % 2 == 0
    )


@pytest.mark.parametrize("name", ["noise", "switch", "noisy_loop", "long_loop", "nested_loop"])
def test_step_generates_no_random_bits(name):
    states = make_states(0)
    dynamics = rewrite(*make_task([BLOCKS[name]]), states)

    def step(samples):
        return dynamics.step(dynamics.split_state(states), [jnp.zeros(LANE_COUNT)] * ACTION_COUNT, samples)

    keys = jax.random.split(jax.random.key(0), LANE_COUNT)
    sample_noise = jax.vmap(dynamics.sample_noise)
    assert "random_bits" in str(jax.make_jaxpr(sample_noise)(keys))
    assert "random_" not in str(jax.make_jaxpr(step)(jax.eval_shape(sample_noise, keys)))


def call_host(x, key):
    jax.debug.callback(lambda: None)
    return x


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (call_host, RewriteLevel.UNCHANGED),
        (lambda x, key: x + jax.random.uniform(key, (5000,)).mean(), RewriteLevel.UNCHANGED),
        (lambda x, key: jnp.outer(x, TABLE).max(1) + jax.random.uniform(key), RewriteLevel.HOISTED),
    ],
    ids=["side_effect", "large_noise", "large_array"],
)
def test_unsupported_step_falls_back(block, expected):
    assert check_equivalence(*make_task([block]), make_states(0)).level == expected


@pytest.mark.parametrize(
    ("module", "limit", "expected"),
    [
        (inlining, "MAX_EQUATION_COUNT", RewriteLevel.UNCHANGED),
        (scalarization, "MAX_OPERATION_COUNT", RewriteLevel.HOISTED),
    ],
)
def test_step_over_budget_falls_back(monkeypatch, module, limit, expected):
    monkeypatch.setattr(module, limit, 10)
    assert check_equivalence(*make_task([BLOCKS["noise"]]), make_states(0)).level == expected


def test_large_observation_is_computed_from_scalar_state():
    _, step = make_task([BLOCKS["cross"]])
    dynamics = check_equivalence(lambda state: jnp.outer(state["x"], TABLE), step, make_states(0))
    assert dynamics.level == RewriteLevel.SCALARIZED


def test_large_read_only_state_stays_one_array():
    def step(state, actions, key):
        profile, index = state
        return (profile, index + 1), profile[index] * actions[0], index > 3

    states = (np.random.default_rng(0).random((LANE_COUNT, 500), np.float32), make_states(0)["count"])
    dynamics = check_equivalence(lambda state: state[0][state[1]], step, states)
    assert dynamics.level == RewriteLevel.SCALARIZED
    assert len(dynamics.split_state(states)) == 2


@pytest.mark.parametrize(
    ("rod_count", "cell_count", "expected"),
    [(2, 20, RewriteLevel.SCALARIZED), (3, 40, RewriteLevel.HOISTED), (1, 120, RewriteLevel.HOISTED)],
)
def test_step_that_updates_many_variables_keeps_its_arrays(rod_count, cell_count, expected):
    def step(rods, actions, key):
        return [0.7 * rod + 0.3 * jnp.roll(rod, 1) + actions[0] for rod in rods], rods[0].sum(), False

    states = list(
        np.random.default_rng(0).normal(size=(rod_count, LANE_COUNT, cell_count)).astype(np.float32)
    )
    assert check_equivalence(lambda rods: rods[0][:2], step, states).level == expected


@pytest.mark.parametrize(
    "push",
    [
        lambda line, index, value: jnp.append(line[1:], value),
        lambda line, index, value: jnp.roll(line, 1).at[0].set(value),
        lambda line, index, value: line.at[index].set(value),
    ],
    ids=["append", "roll", "ring"],
)
def test_long_delay_line_stays_one_array(push):
    def step(state, actions, key):
        line, index = state
        return (push(line, index, actions[0]), index + 1), line[-1], False

    states = (np.random.default_rng(0).random((LANE_COUNT, 100), np.float32), make_states(0)["count"])
    dynamics = check_equivalence(lambda state: state[0][:1], step, states)
    assert dynamics.level == RewriteLevel.SCALARIZED
    assert all(len(operation.inputs) < 10 for operation in dynamics.graphs.step.operations)


def test_search_of_batched_tables_matches_vmap():
    def search_tables(x, key):
        return jax.vmap(jnp.searchsorted)(jnp.array([[-1, 0, 1], [0, 0.5, 2]]), x[:2])

    check_equivalence(*make_task([search_tables]), make_states(0))


def test_conditional_with_while_loop_is_kept():
    def block(x, key):
        return lax.cond(x[0] > -100, lambda: x, lambda: lax.while_loop(lambda x: x[0] < 1e9, jnp.abs, x))

    assert "cond" in list_kept_operations(rewrite(*make_task([block]), make_states(0)).graphs.step)


def test_traced_field_is_an_argument_and_its_functions_leave_the_step():
    states = make_states(0)

    @jax.jit
    def compute_rewards(mass):
        def step(state, actions, key):
            return state, state["x"].sum() * jnp.sqrt(mass), False

        dynamics = rewrite(lambda state: state["x"], step, states)
        assert "sqrt" not in [operation.name for operation in dynamics.graphs.step.operations]
        return dynamics.step(dynamics.split_state(states), [jnp.zeros(LANE_COUNT)] * ACTION_COUNT, [])[1]

    for mass in (4.0, 9.0):
        np.testing.assert_allclose(compute_rewards(mass), states["x"].sum(1) * mass**0.5, atol=1e-5)


def test_state_that_affects_no_result_is_dropped():
    def step(state, actions, key):
        position, speed, total = state
        return (position + speed, speed + actions[0], total + position), 1.0, False

    states = (np.float32([1.0]), np.float32([2.0]), np.float32([3.0]))
    dynamics = rewrite(lambda state: state[0], step, states, 1, needs_full_state=False)
    position, speed, total = dynamics.step(dynamics.split_state(states), [jnp.array([10.0])], [])[0]
    assert (position, speed, total) == (3.0, 12.0, None)


def make_disturbed_task(block):
    """Return a task whose `x` follows the block and the noise alone, and whose `y` follows `x` and the actions."""

    def observe(state):
        return jnp.append(jnp.sin(state["x"]), state["y"] * state["count"])

    def step(state, actions, key):
        x = 0.5 * state["x"] + jnp.tanh(jnp.resize(block(state["x"], key), 4).astype(float))
        y = 0.5 * state["y"] + x[0] * state["delayed"] + jax.random.normal(key)
        next_state = {"x": x, "count": state["count"] + 1, "y": y, "delayed": actions[0]}
        return next_state, y + x.sum(), state["count"] > 4

    return observe, step


@pytest.mark.parametrize("name", ["cross", "noise", "traced_index", "long_loop", "table", "while"])
def test_state_that_no_action_affects_is_shared(name):
    observe, step = make_disturbed_task(BLOCKS[name])
    states = make_states(0) | {
        "y": np.ones(LANE_COUNT, np.float32),
        "delayed": np.ones(LANE_COUNT, np.float32),
    }
    dynamics = rewrite(observe, step, states, 1, needs_full_state=False, shares_state=True)
    assert dynamics.graphs.is_shared == [True, False, True, True, True, True, False]  # count, delayed, x, y
    actions = np.random.default_rng(1).normal(size=(4, LANE_COUNT)).astype(np.float32)
    keys = jax.random.split(jax.random.key(2), actions.shape)

    def run_both(carry, inputs):
        states, variables, shared_state = carry
        action, keys = inputs
        next_states, *expected = jax.vmap(step)(states, [action], keys)
        shared_state, samples = dynamics.step_shared_state(
            shared_state, jax.vmap(dynamics.sample_noise)(keys)
        )
        observation = jnp.asarray(dynamics.observe(variables, samples, LANE_COUNT)).T
        variables, *actual = dynamics.step(variables, [action], samples)
        results = [observation, *actual], [jax.vmap(observe)(states), *expected]
        return (next_states, variables, shared_state), results

    carry = (states, dynamics.split_state(states), dynamics.select_shared_state(states))
    run_steps = jax.jit(
        lambda: lax.scan(run_both, carry, (actions, keys))[1], compiler_options=FAST_COMPILATION
    )
    for actual, expected in zip(*run_steps(), strict=True):
        np.testing.assert_allclose(np.float64(actual), np.float64(expected), rtol=1e-4, atol=1e-4)


def test_state_is_not_shared_if_the_lanes_index_it():
    def step(state, actions, key):
        profile, x = state
        return (profile, BLOCKS["cross"](x, key)), profile[to_index(actions[0], 500)] + x[0], False

    states = (np.zeros((LANE_COUNT, 500), np.float32), make_states(0)["x"])
    dynamics = rewrite(lambda state: state[1], step, states, 1, needs_full_state=False, shares_state=True)
    assert dynamics.graphs.shared is None


def test_product_with_zero_propagates_nan():
    def step(state, actions, key):
        return state, jnp.array([0.0, 1.0]) @ state, False

    states = np.float32([[np.inf, 1.0]])
    dynamics = rewrite(lambda state: state, step, states, 1)
    assert np.isnan(dynamics.step(dynamics.split_state(states), [jnp.zeros(1)], [])[1]).all()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("CartPole-v1", RewriteLevel.SCALARIZED),
        ("Pendulum-v1", RewriteLevel.SCALARIZED),
        ("Acrobot-v1", RewriteLevel.SCALARIZED),
        ("MountainCar-v0", RewriteLevel.SCALARIZED),
        ("MountainCarContinuous-v0", RewriteLevel.SCALARIZED),
        ("Reacher-misc", RewriteLevel.SCALARIZED),
        ("PointRobot-misc", RewriteLevel.SCALARIZED),
        ("Catch-bsuite", RewriteLevel.SCALARIZED),
        ("MemoryChain-bsuite", RewriteLevel.SCALARIZED),
        ("FourRooms-misc", RewriteLevel.SCALARIZED),
        pytest.param("Breakout-MinAtar", RewriteLevel.HOISTED, marks=pytest.mark.slow),
    ],
)
def test_gymnax_task_matches_vmap(name, expected):
    pytest.importorskip("gymnax")
    from dctjax import Gymnax

    task = Gymnax(name)
    action_count = len(task.actions.names)
    keys = jax.random.split(jax.random.key(0), LANE_COUNT)
    states = jax.jit(jax.vmap(task.reset), compiler_options=FAST_COMPILATION)(keys)

    def step(state, outputs, key):
        return task.step(state, task.actions(outputs), key)

    assert check_equivalence(task.observe, step, states, action_count).level == expected
