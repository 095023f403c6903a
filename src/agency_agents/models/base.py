"""What the runtime needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from agency_agents.core.messages import Reply, Request
from agency_agents.definition.agency import ModelSpec, Price

FREE = Price(input=0, output=0)
MAX_REPLY_BYTES = 10_000_000


def inert(text: str) -> str:
    """A model that we or the user host would read <|im_end|> in a document as the end of the message."""
    return text.replace("<|", "< |")


class Model(ABC):
    takes_choices = False
    """We control its decoder, so the run's real quotes and places go into the schema."""
    doubt_calls = False
    """It may be small, and costs nothing, so it is asked about a first call whose arguments look made up."""
    one_stage_tools = 8
    """With more tools than this, it first chooses one from a list and then fills it in."""
    slots: int | None = None
    """How many requests it can work on at once. Time spent queueing is not the task's."""
    timeout: float = 300
    """Seconds for one request, unless its spec says otherwise."""
    window: int | None = None
    """Tokens of prompt and reply together, once prepared. None when unknown."""

    def __init__(self, spec: ModelSpec, name: str) -> None:
        self.spec, self.name = spec, name
        self.endpoint = spec.use
        """Entries for one model at one endpoint share a rate limiter."""
        self.window = spec.window or self.window

    def check(self) -> None:  # noqa: B027
        """Raise SetupError if an extra or a setting is missing. Makes no connection."""

    def price(self) -> Price | None:
        """The list price, where the spec gives none. None when unknown."""
        return None

    def secrets(self) -> list[str]:
        """Values that must never reach the journal."""
        return []

    async def prepare(self, say: Callable[[str], None]) -> None:  # noqa: B027
        """Download and load, before a run's clock starts. Raises SetupError."""

    def as_sent(self, request: Request) -> Request:
        """With what this kind of model adds or rewrites, for a person to read. Makes no connection."""
        return request

    @abstractmethod
    async def reply(self, request: Request) -> Reply:
        """One request, with no retry. Raises CallError."""

    async def close(self) -> None:  # noqa: B027
        """Release connections and memory."""
