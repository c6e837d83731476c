"""The composition theorems and the central-limit estimate, for comparison with the default method."""
