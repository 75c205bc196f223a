"""Conventional solvers and stock DeepXDE, for comparison only. No solver imports them."""
