"""The console as a part of the server."""

from agency_agents.server.console import actions, pages
from agency_agents.server.console.site import Site
from agency_agents.server.service import Service
from agency_agents.views import markup


def attach(service: Service) -> None:
    markup.parser()  # loading it takes half of the time that a page may
    site = Site(service)
    pages.add_to(site)
    actions.add_to(site)
