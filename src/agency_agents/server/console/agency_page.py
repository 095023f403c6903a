"""What the page of an agency shows."""

import time
from datetime import tzinfo
from itertools import islice
from typing import Any

from agency_agents.core.usage import NOTHING
from agency_agents.definition.agency import Agency
from agency_agents.definition.triggers import ticks
from agency_agents.server.console import forms
from agency_agents.server.service import Service
from agency_agents.services.served import fields_of
from agency_agents.store import listing, memory
from agency_agents.views import graph
from agency_agents.views.layout import layout
from agency_agents.views.overview import overview

_DAYS, _TICKS, _ENTRIES = 14, 3, 50


def shown(service: Service, agency: Agency, zone: tzinfo | None) -> dict[str, Any]:
    db, twin, nodes = service.store.db, service.settings.twin, graph.of_agency(agency)
    scope = memory.scope(agency.name, twin)
    days = listing.per_day(db, _DAYS, zone, agency=agency.name, twin=twin)
    entries = memory.entries(db, scope)
    return {
        "agency": agency,
        "error": str(service.agencies[agency.name].error or ""),
        "nodes": nodes,
        "layout": layout(nodes),
        "overview": overview(agency),
        "fields": start_fields(service, agency),
        "ticks": list(islice(ticks(agency.schedule, time.time()), _TICKS)) if agency.schedule else [],
        "days": [
            {"day": f"{day:%m-%d}", "usage": totals.usage, "cost": totals.usage.cost_usd, "runs": totals.runs.total()}
            | {"succeeded": totals.runs["succeeded"], "failed": totals.runs["failed"]}
            for day, totals in days.items()
        ],
        "spent": sum((totals.usage for totals in days.values()), NOTHING),
        "remembered": [version for key in memory.keys(db, scope) for version in memory.versions(db, scope, key)],
        "entries": entries[::-1][:_ENTRIES],
        "more_entries": max(len(entries) - _ENTRIES, 0),
    }


def start_fields(service: Service, agency: Agency) -> list[forms.Field]:
    """Those that a caller may set. One that is left empty takes its default."""
    fixed = service.fixed_fields(agency)
    offered = {
        name: field
        for name, field in fields_of(agency).items()
        if name not in fixed and (field.get("format") != "folder" or "root" in field)
    }
    required = [name for name in agency.input.get("required", ()) if "default" not in offered.get(name, {})]
    return forms.fields({"type": "object", "properties": offered, "required": required}) if offered else []
