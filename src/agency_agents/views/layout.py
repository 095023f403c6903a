"""Where a graph's boxes and lines go, from left to right."""

from functools import lru_cache
from itertools import pairwise

from fast_sugiyama import from_edges
from msgspec import Struct

from agency_agents.views.graph import Node, direct_edges

WIDTH, HEIGHT = 136, 62
_ACROSS, _DOWN, _MARGIN = WIDTH + 30, HEIGHT + 14, 6


class Layout(Struct, frozen=True):
    width: int
    height: int
    corners: list[tuple[int, int]]
    """The top left of each node."""
    paths: list[str]
    """In SVG's notation."""


def layout(nodes: list[Node]) -> Layout:
    # The library knows a node only by its edges, so one more node leads to every beginning.
    beginnings = [(len(nodes), n) for n, node in enumerate(nodes) if not node.after]
    return _laid_out(len(nodes), tuple(sorted([*beginnings, *direct_edges(nodes)])))


@lru_cache(maxsize=64)
def _laid_out(count: int, edges: tuple[tuple[int, int], ...]) -> Layout:
    """Nodes past `count` are the library's own, where a long edge crosses a column."""
    ((placed, _, _, pieces),) = from_edges(edges, vertex_spacing=_DOWN, dummy_size=1.0, ranking_type="up")
    places = {int(node): place for node, place in placed if node != count}
    levels = sorted({level for _, level in places.values()}, reverse=True)
    left = {level: _MARGIN + n * _ACROSS for n, level in enumerate(levels)}
    # Of the layout and its mirror image, take the one that has more steps in the order in which they were written.
    written = sorted((level, node, side) for node, (side, level) in places.items() if node < count)
    sign = 1 if sum(1 if a[2] < b[2] else -1 for a, b in pairwise(written) if a[0] == b[0]) >= 0 else -1
    top = min(sign * side for side, _ in places.values())
    at = {node: (left[level], _MARGIN + round(sign * side - top)) for node, (side, level) in places.items()}
    following = {int(a): int(b) for a, b in pieces or () if int(a) > count}
    paths = []
    for start, node in ((int(a), int(b)) for a, b in pieces or () if int(a) < count):
        way = [start, node]
        while way[-1] > count:
            way.append(following[way[-1]])
        paths.append(_path([at[one] for one in way]))
    width, height = (max(corner[axis] for corner in at.values()) + _MARGIN for axis in (0, 1))
    return Layout(width + WIDTH, height + HEIGHT, [at[node] for node in range(count)], sorted(paths))


def _path(corners: list[tuple[int, int]]) -> str:
    (x, y), middle = corners[0], HEIGHT // 2
    curves = (
        f"H{x1 + WIDTH}C{x2 - 12} {y1 + middle} {x1 + WIDTH + 6} {y2 + middle} {x2 - 6} {y2 + middle}"
        for (x1, y1), (x2, y2) in pairwise(corners)
    )
    return f"M{x + WIDTH} {y + middle}{''.join(curves)}h5"
