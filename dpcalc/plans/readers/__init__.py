"""Configs that are no plain data: scripts, Python files and Hydra trees. Each loads on first use."""
