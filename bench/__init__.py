"""Benchmarks, and the networks that they and the tests use."""
