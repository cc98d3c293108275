"""Rewrites the jaxpr of one episode's step into a form that is fast on many lanes. It depends only on JAX.

`dynamics.rewrite_dynamics` is the entry point. It applies four passes to a `graph.Graph`: `inlining`,
`hoisting`, `scalarization` and `shared_state`.
"""
