"""Events, state and rules. No I/O and no clock: the same input always gives the same result."""
