"""What a task of each kind does, as straight-line code that may run any number of times."""
