"""Steps in the weights. Nothing here knows an equation."""
