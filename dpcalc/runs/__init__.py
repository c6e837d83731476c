"""What is accounted: samplers, stages and runs. Standard library only."""
