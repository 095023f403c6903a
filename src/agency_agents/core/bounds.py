"""The runtime's fixed limits, and from them the most that one run can spend.

The bound assumes the worst of every model and tool, and that no person asks for more by an
answer or by resuming. Where the flow's shape gives no bound, the budget does.
"""

from graphlib import TopologicalSorter
from typing import Any

from msgspec.structs import replace

from agency_agents.core.usage import cost_limit
from agency_agents.core.verdicts import MAX_CHANGES
from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import MAX_EACH, Agency, Decider, ModelSpec, Role, Step, Verify
from agency_agents.definition.deliverables import task_schema
from agency_agents.values import PATH, split_path

MODEL_RETRIES, TOOL_RETRIES = 5, 3
MAX_CALLS_PER_TURN = 20
MAX_DOUBTS = 2
"""Doubtful first calls that one conversation may ask its model about."""
MAX_ROUNDS = 3
"""Times that a step runs, counting those because something that it read has changed."""
_MAX_POLL_SECONDS = 5
_ENDLESS = 10**18


def poll_delay(verify: Verify, n: int) -> float:
    """Seconds before the nth look at whether a write has taken."""
    return min(float(2 ** min(n, 10)) / 16, verify.within / 4, _MAX_POLL_SECONDS)


def upper_bound(agency: Agency) -> dict[str, Any]:
    """`cost_usd` is None where a model has no price."""
    budget, count = agency.budget, _Count(agency)
    model_calls = min(count.run(model_call=1, tool_call=0), budget.model_calls)
    tool_calls = min(count.run(model_call=0, tool_call=1), budget.tool_calls)
    # A role calls tools only by replying, so the cap on model calls limits those too.
    unprompted = count.run(model_call=0, tool_call=1, calls_per_turn=0)
    tool_calls = min(tool_calls, unprompted + model_calls * count.heaviest_reply)
    tokens = budget.tokens if model_calls else 0  # a prompt is as long as the input makes it
    cost: float | None = None
    prices = [spec.price for _, chain in count.roles for spec in chain]
    if len(known := [price for price in prices if price]) == len(prices):
        reading = max((max(p.input, p.cached_input or 0, p.cache_write or 0) for p in known), default=0)
        writing = max((price.output for price in known), default=0)
        written = model_calls * max((r.limits.output_tokens for r, _ in count.roles), default=0)
        micro_usd = tokens * reading + min(written, tokens) * max(writing - reading, 0)
        cost = min(micro_usd / 1e6, cost_limit(budget))
    return {"model_calls": model_calls, "tool_calls": tool_calls, "tokens": tokens, "cost_usd": cost}


class _Count:
    """The most that each part of a run can weigh, given the weight of one call of each kind."""

    def __init__(self, agency: Agency) -> None:
        self.agency = agency
        self.roles: list[tuple[Role, tuple[ModelSpec, ...]]] = []
        """Those that it came across, with their models."""
        self._deciding: set[str] = set()

    def run(self, model_call: int, tool_call: int, calls_per_turn: int = MAX_CALLS_PER_TURN) -> int:
        self._model_call, self._tool_call = model_call, tool_call
        self._calls_per_turn, self.heaviest_reply = calls_per_turn, 0
        flow = self.agency.flow
        graph = {name: uses.dependencies(self.agency, step).all for name, step in flow.items()}
        reopenable = {n for step in flow.values() if step.review for n in step.review.may_reopen}
        expiring = {name for name, step in flow.items() if step.ttl is not None}
        self._grows, self._once = reopenable | expiring, dict[str, int]()
        self._widths: dict[str, int] = {}
        total = 0
        for name in TopologicalSorter(graph).static_order():
            step, rounds = flow[name], 1
            self._widths[name] = self._width(step.each) if step.each else 1
            self._once[name] = self._work(step)
            if self._grows.intersection(graph[name]):
                self._grows.add(name)
                rounds = MAX_ROUNDS
            if name in expiring:  # as often as its readers take longer than its ttl
                rounds = _ENDLESS
            repeats = step.repeat.at_most if step.repeat else 1
            total += rounds * self._widths[name] * repeats * self._once[name]
        return total

    def _width(self, expression: str) -> int:
        """How long a list can be."""
        root, *rest = split_path(expression) if PATH.fullmatch(expression) else ("",)
        schema = self.agency.input if root == "input" else {}
        if (step := self.agency.flow.get(str(root))) and root not in self._grows:
            if step.each and not rest:
                return self._widths[step.name]
            schema = {} if step.each else task_schema(self.agency, step)
        shape = schemas.inline(schema)
        for key in rest:
            shape = shape.get("properties", {}).get(key)
            if not isinstance(shape, dict):
                return MAX_EACH
        return min(int(shape.get("maxItems", MAX_EACH)), MAX_EACH)

    def _work(self, step: Step) -> int:
        """One output, with its review, by every model in the role's chain."""
        review = step.review
        verdict = self._deciders(step, review.by) if review else 0
        if uses.plans(self.agency, step) or step.panel or step.agency:
            return self._flow_within(step) + verdict
        if not step.role:
            checked = self._verified(step, step.verify) if step.verify else 0
            return (self._tool(step, step.tool) if step.tool else 0) + checked + verdict
        role = self.agency.roles[step.role]
        piece = self._conversation(step, role)
        # In parts: each element, the other fields, and one correction.
        total = piece * (self._width(step.parts.each) + 2 if step.parts else 1) + verdict
        if review:
            reopened = max((self._once[name] for name in review.may_reopen), default=0)
            total += review.revisions * (MAX_CHANGES * reopened + piece + verdict)
        return total * len(self.agency.chain(role))

    def _flow_within(self, step: Step) -> int:
        if step.agency:
            inner = _Count(self.agency.agencies[step.agency])
            total = inner.run(self._model_call, self._tool_call, self._calls_per_turn)
            self.roles += inner.roles
            self.heaviest_reply = max(self.heaviest_reply, inner.heaviest_reply)
            return total
        roles = uses.roles_of(self.agency, step)
        total = sum(self._conversation(step, role) * len(self.agency.chain(role)) for role in roles)
        if step.panel and not any(role.delegates for role in roles):
            return total
        tools = [self._tool(step, name) for name in uses.tools_of(self.agency, step)]
        self.heaviest_reply = max(self.heaviest_reply, step.plan.tasks * max(tools, default=0))
        return _ENDLESS if total else 0  # a plan's shape is not known, so the budget is its bound

    def _conversation(self, step: Step, role: Role) -> int:
        self.roles.append((role, self.agency.chain(role)))
        turns, tools = role.limits.turns, role.reachable_tools
        choices = turns - 1 if tools and role.routing != "one-stage" else 0
        asked = (turns - 1 + choices) * self._calls_per_turn
        each = [self._tool(step, name) for name in tools]
        each += [self._deciders(step, grant.by) for grant in role.may_request]
        # A call that its approver refuses is paid for, yet does not count towards the limit.
        unasked = role.id == step.role and not uses.deciders_of(self.agency, replace(step, review=None))
        if unasked and role.limits.tool_calls is not None:
            asked = min(asked, role.limits.tool_calls)
        self.heaviest_reply = max(self.heaviest_reply, MAX_CALLS_PER_TURN * max(each, default=0))
        doubtful = [name for name in tools if self.agency.tools[name].grounded and name not in role.instructions]
        replies = (turns + choices + min(len(doubtful), MAX_DOUBTS)) * (1 + MODEL_RETRIES) * self._model_call
        return replies + asked * max(each, default=0)

    def _tool(self, step: Step, first: str) -> int:
        """A call with its approval, retries and fallbacks."""
        names, total = [first], 0
        for name in names:
            tool = self.agency.tools[name]
            total += self._tool_call * (1 if tool.effect == "write" else 1 + TOOL_RETRIES)
            total += self._deciders(step, uses.approvers_of(self.agency, step, name))
            if tool.fallback and tool.fallback not in names:
                names.append(tool.fallback)
        return total

    def _deciders(self, step: Step, deciders: tuple[Decider, ...]) -> int:
        total = 0
        for by in (decider.by for decider in deciders):
            if by in self._deciding:  # it would approve its own calls
                return _ENDLESS
            self._deciding.add(by)
            if role := self.agency.roles.get(by):
                total += self._conversation(step, role) * len(self.agency.chain(role))
            elif by in self.agency.tools:
                total += self._tool(step, by)
            self._deciding.remove(by)
        return total

    def _verified(self, step: Step, verify: Verify) -> int:
        polls = 8 + int(verify.within / _MAX_POLL_SECONDS)  # the first few delays are shorter
        undo = self._tool(step, step.undo.tool) if step.undo else 0
        return polls * self._tool(step, verify.tool) + undo
