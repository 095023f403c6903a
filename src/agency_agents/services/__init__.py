"""What is done with a Runner: batches, simulations, forks, replays, evaluations, ticks and workers."""
