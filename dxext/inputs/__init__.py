"""Potentials and sources as users have them: formulas, tables and units."""
