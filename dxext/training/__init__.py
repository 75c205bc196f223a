"""The parts of the one training loop: validation, and the schedule of each optimiser."""
