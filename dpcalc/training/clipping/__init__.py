"""Each example's gradient: its norm, and the clipped sum over a batch."""
