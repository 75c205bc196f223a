"""The experiments of the comparative study. They choose options, and hold no solver."""
