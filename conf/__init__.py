"""Hydra configuration: one YAML file per task, method, network, encoding and experiment."""
