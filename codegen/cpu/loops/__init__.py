"""The loop nests that CPU kernels are made of: tasks, tiles and vectors."""
