"""Where a graph's boxes and lines go, from left to right."""

from collections import defaultdict
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import groupby, pairwise
from statistics import fmean

from msgspec import Struct

from agency_agents.views.graph import Node, direct_edges

WIDTH, HEIGHT = 136, 62
_ACROSS, _DOWN, _MARGIN = WIDTH + 30, HEIGHT + 14, 6
Edges = tuple[tuple[int, int], ...]
Places = dict[int, tuple[float, float]]
"""Each node's side and level. Edges lead to lower levels."""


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
def _laid_out(count: int, edges: Edges) -> Layout:
    """Nodes past `count` are added where a long edge crosses a column."""
    places, pieces = _placed(edges)
    del places[count]
    levels = sorted({level for _, level in places.values()}, reverse=True)
    left = {level: _MARGIN + n * _ACROSS for n, level in enumerate(levels)}
    # Of the layout and its mirror image, take the one that has more steps in the order in which they were written.
    written = sorted((level, node, side) for node, (side, level) in places.items() if node < count)
    sign = 1 if sum(1 if a[2] < b[2] else -1 for a, b in pairwise(written) if a[0] == b[0]) >= 0 else -1
    top = min(sign * side for side, _ in places.values())
    at = {node: (left[level], _MARGIN + round(sign * side - top)) for node, (side, level) in places.items()}
    following = {a: b for a, b in pieces if a > count}
    paths = []
    for start, node in ((a, b) for a, b in pieces if a < count):
        way = [start, node]
        while way[-1] > count:
            way.append(following[way[-1]])
        paths.append(_path([at[one] for one in way]))
    width, height = (max(corner[axis] for corner in at.values()) + _MARGIN for axis in (0, 1))
    return Layout(width + WIDTH, height + HEIGHT, [at[node] for node in range(count)], sorted(paths))


def _placed(edges: Edges) -> tuple[Places, Edges]:
    try:
        from fast_sugiyama import from_edges
    except ImportError:  # not every system can install it
        return _in_columns(edges)
    ((placed, _, _, pieces),) = from_edges(edges, vertex_spacing=_DOWN, dummy_size=1.0, ranking_type="up")
    return {int(node): place for node, place in placed}, tuple((int(a), int(b)) for a, b in pieces or ())


def _in_columns(edges: Edges) -> tuple[Places, Edges]:
    """Each node as early as it can be, and near those that lead to it. More lines cross than need to."""
    before, depth, places = defaultdict[int, list[int]](list), dict[int, int](), Places()
    for a, b in edges:
        before[b].append(a)
    for node in TopologicalSorter(before).static_order():
        depth[node] = max((depth[a] + 1 for a in before[node]), default=0)
    for node in list(depth):
        for n in range(len(before[node])):
            while depth[a := before[node][n]] + 1 < depth[node]:
                added = before[node][n] = len(depth)
                depth[added], before[added] = depth[a] + 1, [a]
    for level, nodes in groupby(sorted(depth, key=lambda node: (depth[node], node)), depth.__getitem__):
        column = sorted(nodes, key=lambda node: fmean([places[a][0] for a in before[node]] or [0]))
        places |= {node: ((n - len(column) / 2) * _DOWN, -level) for n, node in enumerate(column)}
    return places, tuple((a, node) for node in before for a in before[node])


def _path(corners: list[tuple[int, int]]) -> str:
    (x, y), middle = corners[0], HEIGHT // 2
    curves = (
        f"H{x1 + WIDTH}C{x2 - 12} {y1 + middle} {x1 + WIDTH + 6} {y2 + middle} {x2 - 6} {y2 + middle}"
        for (x1, y1), (x2, y2) in pairwise(corners)
    )
    return f"M{x + WIDTH} {y + middle}{''.join(curves)}h5"
