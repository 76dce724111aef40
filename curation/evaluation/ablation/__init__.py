"""Compares variants of a recipe with random controls of the same size."""
