"""Cascades: a classifier, trained on a model's answers, decides the rows that it is certified for."""
