"""Measures what a user's training step and loader do. `checks.py` runs the checks in order."""
