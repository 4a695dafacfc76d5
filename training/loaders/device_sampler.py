"""Samples trees with tensor operations, on a PyTorch device. It draws the same trees as `graphs.sampler`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.sampler import hop_starts, old_neighbours
from spikeloom.graphs.source import Source


class _Listing(NamedTuple):
    """Neighbours, ordered by `pairs`: node × snapshots + step. If they `last`, those of earlier steps count too."""

    pairs: Tensor
    neighbours: Tensor
    last: bool


class DeviceSampler:
    """Holds a graph and its `features` on a device."""

    def __init__(self, source: Source, device: torch.device) -> None:
        graph = source.graph
        lists = graph.neighbourhoods
        self.features = torch.tensor(source.slot_features, device=device)
        self._snapshots = graph.snapshots
        runs = np.flatnonzero(np.unpackbits(lists.runs[:, 0].astype("<u8").view(np.uint8), bitorder="little"))
        events, history = (np.repeat(runs, sizes) for sizes in np.diff(lists.run_start, axis=0).T)

        def listing(pairs: Array, neighbours: Array, last: bool) -> _Listing:
            return _Listing(torch.tensor(pairs, device=device), torch.tensor(neighbours, device=device), last)

        self._keys = torch.tensor(lists.keys.view(np.int64), device=device)
        self._new = listing(events, lists.event_neighbour, False)
        if graph.window is None:
            self._old = listing(history, lists.history_neighbour, True)
            return
        # An event is listed at each step until it expires or its neighbour comes again.
        step = events % graph.snapshots
        lifetime = np.minimum(np.minimum(lists.event_repeat, graph.snapshots) - step, graph.window)
        event = np.repeat(np.arange(len(events)), lifetime)
        pairs = events[event] + np.arange(len(event)) - (lifetime.cumsum() - lifetime)[event]
        order = np.argsort(pairs, kind="stable")
        self._old = listing(pairs[order], lists.event_neighbour[np.append(event[order], -1)], False)

    def sample(self, tree: TreeGather, roots: Array) -> Tensor:
        """Sample each root's tree, as nodes `[steps, roots, slots]`."""
        steps = torch.arange(tree.steps, device=self._keys.device)[:, None, None]
        hops = [self._keys.new_tensor(roots)[None, :, None].expand(tree.steps, -1, -1)]
        bits = _mix(_mix(self._keys[hops[0]], steps.new_tensor(tree.seed)), steps)
        snapshot = steps.clamp(max=self._snapshots - 1)
        olds = old_neighbours(tree.fanouts, tree.history_share, self._snapshots)
        for first, fanout, old in zip(hop_starts(tree.fanouts)[1:], tree.fanouts, olds, strict=False):
            parents, draw = hops[-1], self._walk if tree.walk else self._choose
            slots = first + fanout * torch.arange(parents.shape[2], device=parents.device)
            draws = [_mix(bits, slots + child) for child in range(fanout)]
            children = draw(self._old, parents, snapshot, draws[:old]) + draw(self._new, parents, snapshot, draws[old:])
            hops.append(torch.stack(children, 3).flatten(2))
        return torch.cat(hops, 2)

    def _choose(self, listing: _Listing, nodes: Tensor, snapshot: Tensor, draws: list[Tensor]) -> list[Tensor]:
        low, count = self._find(listing, nodes, snapshot)
        choices, chosen = count + 1, list[Tensor]()
        for taken, bits in enumerate(draws):
            newest = choices - len(draws) + taken
            distinct = _below(bits, newest + 1)
            for earlier in chosen:
                distinct = torch.where(distinct == earlier, newest, distinct)
            repeating = torch.where(taken < choices, taken, _below(bits, choices))
            chosen.append(torch.where(choices <= len(draws), repeating, distinct))
        return [torch.where(choice == 0, nodes, listing.neighbours[low + choice - 1]) for choice in chosen]

    def _walk(self, listing: _Listing, nodes: Tensor, snapshot: Tensor, draws: list[Tensor]) -> list[Tensor]:
        visited = [nodes]
        for bits in draws:
            low, count = self._find(listing, visited[-1], snapshot)
            visited.append(torch.where(count > 0, listing.neighbours[low + _below(bits, count)], visited[-1]))
        return visited[1:]

    def _find(self, listing: _Listing, nodes: Tensor, snapshot: Tensor) -> tuple[Tensor, Tensor]:
        """Return where the nodes' neighbours begin, and how many they are."""
        now = (nodes * self._snapshots + snapshot).contiguous()
        low = torch.searchsorted(listing.pairs, now - snapshot if listing.last else now)
        return low, torch.searchsorted(listing.pairs, now + 1) - low


def _mix(state: Tensor, value: Tensor) -> Tensor:
    """Compute `randomness.mix` in int64, whose products wrap to the same bits."""
    bits = state + (value + 1) * (0x9E3779B97F4A7C15 - 2**64)
    bits = (bits ^ _shifted(bits, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = (bits ^ _shifted(bits, 27)) * (0x94D049BB133111EB - 2**64)
    return bits ^ _shifted(bits, 31)


def _shifted(bits: Tensor, places: int) -> Tensor:
    return (bits >> places) & ((1 << (64 - places)) - 1)


def _below(bits: Tensor, bound: Tensor) -> Tensor:
    return (_shifted(bits, 32) * bound) >> 32
