"""The console as a part of the server."""

from agency_agents.server.console import actions, pages
from agency_agents.server.console.site import Site
from agency_agents.server.service import Service


def attach(service: Service) -> None:
    site = Site(service)
    pages.add_to(site)
    actions.add_to(site)
