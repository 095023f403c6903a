"""What the kinds that search an index share: their options, and keeping the index and its vectors current."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from agency_agents.definition.agency import Defined, Positive, Tool
from agency_agents.threads import Lane, in_thread
from agency_agents.tools.base import Caller, Kind, Setting
from agency_agents.tools.embeddings import Embeddings, EmbeddingsSpec
from agency_agents.tools.index import Hit, Index

_BATCH = 32
_EPOCHS = 1000
_EMBEDDED_CHARS = 4000


class SearchOptions(Defined, frozen=True, kw_only=True):
    limit: Positive = 10
    cutoff: Annotated[float, Meta(ge=0, le=1)] = 0
    """Hits that score less than this share of the best one are left out."""
    embeddings: EmbeddingsSpec | None = None


Options = TypeVar("Options", bound=SearchOptions)


class Searching(Kind[Options]):
    def __init__(self, tool: Tool, options: Options, setting: Setting) -> None:
        super().__init__(tool, options, setting)
        self._embeddings, self._embedding = Embeddings.chosen(options.embeddings), asyncio.Lock()
        self._indexes: dict[tuple[Any, ...], Index] = {}
        self._lane = Lane()
        """An index's methods take turns anyway, so one thread serves them all."""
        self._epochs: OrderedDict[str, bool | None] = OrderedDict()
        """Those in which the index was brought up to date, and whether every passage then had its vector, if known."""

    def check(self) -> None:
        if self._embeddings:
            self._embeddings.check()

    def is_local(self, arguments: dict[str, Any]) -> bool:
        return True

    def secrets(self) -> list[str]:
        return [*super().secrets(), *(self._embeddings.secrets() if self._embeddings else ())]

    async def search(
        self, name: tuple[Any, ...], update: Callable[[Index], None], query: str, caller: Caller
    ) -> list[Hit]:
        if name not in self._indexes:
            self._indexes[name] = Index(self.setting.store / "indexes", *name)
        index, epoch = self._indexes[name], caller.epoch

        def refresh() -> None:
            if not epoch or epoch not in self._epochs:
                update(index)
                self._epochs[epoch] = None
                if len(self._epochs) > _EPOCHS:
                    self._epochs.popitem(last=False)

        def find(*meaning: Any) -> list[Hit]:
            return index.search(query, self.options.limit, self.options.cutoff, *meaning)

        def refresh_and_find() -> list[Hit]:
            refresh()
            return find()

        if caller.twin or not (embeddings := self._embeddings):  # twins reach nothing outside
            return await in_thread(refresh_and_find, on=self._lane)
        deadline = time.monotonic() + caller.tool.timeout / 2
        async with self._embedding:
            await in_thread(refresh, on=self._lane)
            if (embedded := self._epochs.get(epoch)) is None:
                embedded = self._epochs[epoch] = await self._embed(index, embeddings, deadline)
        meaning = (embeddings.name, (await embeddings.of([query]))[0]) if embedded else ()
        return await in_thread(partial(find, *meaning), on=self._lane)

    async def _embed(self, index: Index, embeddings: Embeddings, deadline: float) -> bool:
        """Whether it finished. What it did is kept, so a large folder is embedded over several runs."""
        after = 0
        while batch := await in_thread(partial(index.without_vectors, embeddings.name, after, _BATCH), on=self._lane):
            if after and time.monotonic() > deadline:
                return False
            vectors = await embeddings.of([f"{title}\n{text}".strip()[:_EMBEDDED_CHARS] for _, title, text in batch])
            await in_thread(partial(index.add_vectors, embeddings.name, batch, vectors), on=self._lane)
            after = batch[-1][0]
        return True

    async def close(self) -> None:
        if self._embeddings:
            await self._embeddings.close()
        for index in self._indexes.values():  # not waited for: a search may have been abandoned mid-way
            self._lane.queue.put(index.close)
        self._lane.close()
