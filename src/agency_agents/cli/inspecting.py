"""The commands that look at an agency or at past runs, and the one that removes them."""

from agency_agents.cli import auditing, checking, listing, measuring, pruning, showing, tracing
from agency_agents.cli.simulating import simulate

COMMANDS = (
    *checking.COMMANDS,
    *listing.COMMANDS,
    *showing.COMMANDS,
    *tracing.COMMANDS,
    *auditing.COMMANDS,
    *measuring.COMMANDS,
    *pruning.COMMANDS,
    simulate,
)
