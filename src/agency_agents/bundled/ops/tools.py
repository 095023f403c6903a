"""The ops agency's code: the parser, everything that runs kubectl, and the auditor's check."""

import asyncio
import json
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from agency_agents import CallError, tool

# How much of each a model may see.
SUMMARY_CHARS = 600
LOGS_CHARS = 1500
EVENTS_CHARS = 800
DESCRIPTION_CHARS = 4000

reader = tool(effect="read", cite=False, grounded=False)

# Parsing

WORKLOAD_LABELS = ("deployment", "workload", "pod", "app_kubernetes_io_name", "app", "service")
"""The labels that may name a deployment, the most exact first."""
OTHER_KINDS = ("statefulset", "daemonset", "job_name", "cronjob")
POD_SUFFIX = re.compile(r"-[bcdfghjklmnpqrstvwxz2-9]{6,10}-[bcdfghjklmnpqrstvwxz2-9]{5}$")
"""What Kubernetes adds to a deployment's name to name a pod."""
NAMESPACE_LABEL = re.compile(r"(?:^|[_.])namespace(?:[_.]name)?$")
"""Also `kubernetes_namespace`, `exported_namespace` and `k8s_namespace_name`."""
NOT_FIRING = ("resolved", "ok", "pending", "paused")


@tool(effect="read", trusted=True, cite=False)
async def parse(alert: Any, systems: list[str]) -> dict[str, Any]:
    """Keep the few fields that are needed. `system` is null unless the alert names exactly one that is listed."""
    group = _mapping(alert)
    members = group["alerts"] if isinstance(group.get("alerts"), list) and group["alerts"] else [alert]
    parsed = [_parse_one(member, group.get("status"), systems) for member in members]
    first, *others = [one for one in parsed if one["firing"]] or parsed
    agreed = all(other["system"] == first["system"] for other in others)
    return first | {"system": first["system"] if agreed else None}


def _parse_one(alert: Any, group_status: Any, systems: list[str]) -> dict[str, Any]:
    fields = _mapping(alert)
    labels = _mapping(fields.get("labels") or fields.get("tags"))  # Grafana before version 8 has tags
    notes = _mapping(fields.get("annotations")) or fields
    summary = " ".join(str(notes[key]) for key in ("summary", "description", "message") if notes.get(key))
    name = labels.get("alertname") or fields.get("ruleName") or fields.get("title")
    if isinstance(alert, str):
        tag = re.match(r"\s*\[(\w+)\]", alert)  # a subject line, such as "[RESOLVED] …"
        summary, status, found = alert, tag and tag[1], _named_in_text(alert, systems)
    else:
        status, found = fields.get("status") or fields.get("state"), _named_in_labels(labels, systems)
        if not (summary or name):
            summary = json.dumps(alert, ensure_ascii=False)
    where = [key for key in labels if NAMESPACE_LABEL.search(key) or key in (*WORKLOAD_LABELS, "instance")]
    return {
        "name": _head(name or summary, 100),
        "severity": _head(labels.get("severity", "unknown"), 20),
        "summary": _head(summary, SUMMARY_CHARS),
        "where": _head(" ".join(f"{key}={labels[key]}" for key in where), 200),
        "firing": str(status or group_status).lower() not in NOT_FIRING,
        "system": found[0] if len(found) == 1 else None,
    }


def _named_in_labels(labels: dict[str, Any], systems: list[str]) -> list[str]:
    """Only the most exact label counts: `service` is often just the exporter that raised the alert."""
    key = next((key for key in (*OTHER_KINDS, *WORKLOAD_LABELS) if labels.get(key)), None)
    if key not in WORKLOAD_LABELS or (key == "pod" and not POD_SUFFIX.search(str(labels[key]))):
        return []
    name = POD_SUFFIX.sub("", str(labels[key])) if key == "pod" else labels[key]
    namespaces = {str(value) for label, value in labels.items() if value and NAMESPACE_LABEL.search(label)}
    return _listed({str(name)}, namespaces, systems)


def _named_in_text(text: str, systems: list[str]) -> list[str]:
    words = {POD_SUFFIX.sub("", word.rstrip(".")) for word in re.findall(r"[a-z0-9_./-]+", text.lower())}
    words = {re.sub(r"^(deployment|deploy|pod)/", "", word) for word in words}
    namespaces = re.findall(r"(?:namespace|命名空间|(?<!\S)-n\b)[\s:=：\"']+([a-z0-9-]+)", text.lower())
    return _listed(words, set(namespaces), systems)


def _listed(names: set[str], namespaces: set[str], systems: list[str]) -> list[str]:
    """The systems that have one of these names, and that no namespace contradicts."""
    split = ((system, *system.split("/")) for system in dict.fromkeys(systems))
    return [system for system, space, name in split if names & {system, name} and namespaces <= {space}]


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _head(value: Any, size: int) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= size else text[: size - 1] + "…"


def _tail(text: str, size: int) -> str:
    """The newest lines come last."""
    text = text.strip()
    return text if len(text) <= size else "…" + text[1 - size :]


# Reading the cluster

NO_CLUSTER = "No cluster is connected, so only the alert is known."
# kubectl exits with 1 whatever went wrong, so only its words say whether a write may have been made.
REFUSED = re.compile(
    r"\((NotFound|Forbidden|BadRequest|Conflict|Unauthorized)\)|forbidden:|is invalid|does not exist"
    r"|denied (the )?request|paused deployment|Expected replicas to be"
)
UNREACHED = re.compile(r"\(TooManyRequests\)|connection refused|was refused - did you|no such host")
OWN_LOG = re.compile(r"^[EWI]\d{4} .*\n", re.MULTILINE)
"""Lines of kubectl's own log, which are about other requests than ours."""


async def _kubectl(context: str, system: str, *words: str, writes: bool = False) -> str:
    if not context:  # kubectl would take an empty one for the current context
        raise CallError("no-context", "no cluster context is named", unsent=True)
    namespace = system.partition("/")[0]
    command = ("kubectl", f"--context={context}", f"--namespace={namespace}", "--request-timeout=15s", *words)
    pipe = asyncio.subprocess.PIPE
    try:
        child = await asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        raise CallError("no-program", f"kubectl could not be started ({error}); install it", unsent=True) from None
    try:
        output, errors = await child.communicate()
    finally:  # the call was stopped, or ran out of time
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        said = _tail(OWN_LOG.sub("", errors.decode(errors="replace")), EVENTS_CHARS)
        unsent = not writes or bool(REFUSED.search(said) or UNREACHED.search(said))
        raise CallError("kubectl", said, transient=not REFUSED.search(said), unsent=unsent, unknown=not unsent)
    return output.decode(errors="replace")


def _target(system: str) -> str:
    return f"deployment/{system.partition('/')[2]}"


async def _get(context: str, system: str, *words: str) -> Any:
    """The system's deployment, or whatever else `words` name in its namespace."""
    return json.loads(await _kubectl(context, system, "get", *words or [_target(system)], "--output=json"))


async def _sets_and_pods(context: str, system: str, deployment: Any) -> tuple[list[Any], list[Any]]:
    """Its replica sets, newest first, and its pods, those in trouble first."""
    labels = deployment["spec"]["selector"].get("matchLabels", {})
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    items = (await _get(context, system, "replicasets,pods", f"--selector={selector}"))["items"]

    def owned_by(owners: list[Any]) -> list[Any]:
        ids = {owner["metadata"]["uid"] for owner in owners}
        return [item for item in items if any(ref["uid"] in ids for ref in item["metadata"].get("ownerReferences", ()))]

    sets = sorted(owned_by([deployment]), key=_revision, reverse=True)
    return sets, sorted(owned_by(sets), key=lambda pod: all(one["ready"] for one in _containers(pod)))


def _containers(pod: Any) -> list[Any]:
    status = pod["status"]
    found = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    return found or [{"name": pod["spec"]["containers"][0]["name"], "ready": False}]


def _revision(item: Any) -> int:
    return int(item["metadata"].get("annotations", {}).get("deployment.kubernetes.io/revision", 0))


def _images(item: Any) -> dict[str, str]:
    return {one["name"]: one["image"] for one in item["spec"]["template"]["spec"]["containers"]}


def _status(deployment: Any) -> str:
    status, wanted = deployment["status"], deployment["spec"]["replicas"]
    counts = (status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas"))
    return "Of {} replicas wanted, {} exist, {} are up to date and {} are available.".format(wanted, *counts)


def _must_be_listed(system: str, systems: list[str]) -> None:
    if system not in systems:
        raise ValueError(f"'{_head(system, 80)}' is not one of the systems that you may read")


@reader
async def inspect(system: str, context: str, systems: list[str]) -> dict[str, Any]:
    """A deployment's state, and the events and the end of the log of its worst pod."""
    _must_be_listed(system, systems)
    if not context:
        return {"system": system, "status": NO_CLUSTER}
    deployment = await _get(context, system)
    sets, pods = await _sets_and_pods(context, system, deployment)
    images = _images(deployment)
    earlier = dict.fromkeys(image for one in sets for image in _images(one).values() if image not in images.values())
    found = {"system": system, "replicas": deployment["spec"]["replicas"], "revision": _revision(deployment)}
    found |= {"images": images, "earlier_images": list(earlier)[:3], "status": _status(deployment)}
    return found | (await _trouble(context, system, pods[0]) if pods else {})


async def _trouble(context: str, system: str, pod: Any) -> dict[str, str]:
    name, container = pod["metadata"]["name"], min(_containers(pod), key=lambda one: bool(one["ready"]))
    states = (state for key in ("state", "lastState") for state in container.get(key, {}).values())
    facts = [state[key] for state in states for key in ("reason", "message") if state.get(key)]
    # Why it cannot be scheduled. Its events say so too, but they last only an hour.
    scheduling = (one for one in pod["status"].get("conditions", ()) if one["type"] == "PodScheduled")
    facts += [one["message"] for one in scheduling if one.get("message")]
    selector = f"--field-selector=involvedObject.name={name},type=Warning"
    events = (await _get(context, system, "events", selector))["items"]
    # A container that waits to start again has its last words in the previous log.
    crashed = "waiting" in container.get("state", {}) and bool(container.get("lastState"))
    options = (f"--container={container['name']}", f"--previous={crashed}", "--tail=100", "--limit-bytes=1000000")
    try:
        logs = await _kubectl(context, system, "logs", name, *options)
    except CallError as error:  # a container that never started has none
        logs = f"No log: {error.cause}"
    return {
        "pod": _head(" ".join([name, pod["status"].get("phase", ""), *facts]), EVENTS_CHARS),
        "events": _tail("\n".join(event.get("message", "") for event in events), EVENTS_CHARS),
        "logs": _tail(logs, LOGS_CHARS),
    }


async def _describe(context: str, system: str, systems: list[str], kind: str) -> str:
    _must_be_listed(system, systems)
    if not context:
        return NO_CLUSTER
    _, pods = await _sets_and_pods(context, system, await _get(context, system))
    if not pods:
        return "It has no pods."
    if kind == "pod":
        text = await _kubectl(context, system, "describe", "pod", pods[0]["metadata"]["name"])
    elif node := pods[0]["spec"].get("nodeName"):
        text = await _kubectl(context, system, "describe", "node", node)
    else:
        text = await _kubectl(context, system, "get", "nodes")
    half = DESCRIPTION_CHARS // 2
    return text if len(text) <= DESCRIPTION_CHARS else text[:half] + _tail(text[half:], half)


@reader
async def describe_pod(system: str, context: str, systems: list[str]) -> str:
    """Describe one of its pods, if the evidence is not enough."""
    return await _describe(context, system, systems, "pod")


@reader
async def describe_node(system: str, context: str, systems: list[str]) -> str:
    """Describe that pod's node, or list the nodes if it has none."""
    return await _describe(context, system, systems, "node")


# Changing it

Image = Annotated[str, Field(pattern=r"^[a-z0-9][A-Za-z0-9._/:@-]{0,254}$")]
Count = Annotated[int, Field(ge=0)]


class Change(BaseModel, extra="forbid"):
    """`before` and `after` are images, or numbers of replicas. A restart has just the revision `before` it."""

    system: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*/[a-z0-9][a-z0-9.-]*$")]
    action: Literal["set_image", "scale", "restart"]
    container: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")] | None
    before: Image | Count | None
    after: Image | Count | None

    def value_in(self, deployment: Any) -> Any:
        """The image, number of replicas or revision that the deployment has now."""
        if self.action == "set_image":
            return _images(deployment).get(self.container or "")
        return deployment["spec"]["replicas"] if self.action == "scale" else _revision(deployment)

    def value_made(self) -> Any:
        """What it has once the change is made."""
        return int(self.before or 0) + 1 if self.action == "restart" else self.after


async def _get_patiently(context: str, system: str) -> Any:
    """The runtime retries no part of a writing tool, so its reads are tried again here."""
    for pause in (0.5, 2):
        try:
            return await _get(context, system)
        except CallError as error:
            if not error.transient:
                raise
        await asyncio.sleep(pause)
    return await _get(context, system)


async def _write(context: str, change: Change, expected: Any, wanted: Any, rollout: tuple[str, ...]) -> None:
    """Take the value from `expected` to `wanted`, once. `rollout` is the command for a restart."""
    if change.action != "restart" and not isinstance(wanted, int if change.action == "scale" else str):
        raise CallError("arguments", f"{wanted!r} is no value for {change.action}", unsent=True)
    # An approval may be hours old, and nothing is written over what someone has changed since.
    if (found := change.value_in(await _get_patiently(context, change.system))) != expected:
        cause = f"{change.system} has changed from {expected} to {found} meanwhile, so nothing was written"
        raise CallError("changed", cause, unsent=True)
    target = _target(change.system)
    commands = {
        "set_image": ("set", "image", target, f"{change.container}={wanted}"),
        "scale": ("scale", target, f"--current-replicas={expected}", f"--replicas={wanted}"),
        "restart": ("rollout", *rollout, target),
    }
    try:
        await _kubectl(context, change.system, *commands[change.action], writes=True)
    except CallError as error:
        if not (error.unknown and await _has_landed(context, change, expected, wanted)):
            raise


async def _has_landed(context: str, change: Change, expected: Any, wanted: Any) -> bool:
    """After a lost reply. A write that cannot be seen may yet land, so it is left to a person."""
    try:
        found = change.value_in(await _get_patiently(context, change.system))
    except CallError:
        return False
    return bool(found != expected if change.action == "restart" else found == wanted)


@tool(effect="write")
async def apply(change: Change, context: str) -> Change:
    """Make one change to a deployment."""
    await _write(context, change, change.before, change.after, ("restart",))
    return change


@tool(effect="write")
async def revert(change: Change, context: str) -> None:
    """Take a change back."""
    await _write(context, change, change.value_made(), change.before, ("undo", f"--to-revision={change.before}"))


@tool(effect="read", cite=False, cache=False)
async def rollout(change: Change, context: str) -> dict[str, Any]:
    """Whether a change is in place, with every replica up to date and available."""
    deployment = await _get(context, change.system)
    status, wanted = deployment["status"], deployment["spec"]["replicas"]
    seen = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
    ready = all(status.get(key, 0) == wanted for key in ("replicas", "updatedReplicas", "availableReplicas"))
    return {
        "complete": seen and ready and change.value_in(deployment) == change.value_made(),
        "status": _status(deployment),
    }


# Auditing

CLAUSE = re.compile(
    r"^[^\w\n§]*("  # any marks of a list or a heading, and then the id
    r"(?:§ ?|Rule |Clause |[A-Za-z-]{0,20})\d+(?:[.-]\d+)*[a-z]?"
    r"|第 ?[^条\s]{1,6} ?条|[一二三四五六七八九十]{1,3}(?=[、）]))",
    re.MULTILINE,
)


def cites_the_policy(decision: dict[str, Any], seen: dict[str, Any]) -> str | None:
    """A yes or a no counts only with a reason, and with clauses that the policy really has."""
    if decision["decision"] == "PENDING":
        return None
    clauses = CLAUSE.findall(seen["file:policy.md"])
    cited = {id.strip(" .[]") for id in re.split("[,，、]", decision.get("evidence_id") or "")}
    if not cited <= set(clauses):
        return f"evidence_id: give just the id of a clause of the policy ({', '.join(clauses)}), or answer PENDING"
    return None if decision["reason"].strip() else "reason: say how the clause applies"
