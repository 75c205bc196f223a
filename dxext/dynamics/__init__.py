"""The time-dependent Schrödinger equation, on a net whose last layer is a function of time."""
