"""What a run may spend: targets, the solver that meets them, and the gate that holds a run to them."""
