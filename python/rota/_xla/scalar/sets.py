"""Disjoint sets."""

from __future__ import annotations

from collections.abc import Hashable


class Sets:
    def __init__(self) -> None:
        self._above: dict[Hashable, Hashable] = {}

    def leader(self, member: Hashable) -> Hashable:
        while (above := self._above.setdefault(member, member)) != member:
            self._above[member] = member = self._above[above]
        return member

    def join(self, a: Hashable, b: Hashable) -> None:
        self._above[self.leader(a)] = self.leader(b)
