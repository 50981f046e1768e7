"""Whole training recipes, beside their peers."""
