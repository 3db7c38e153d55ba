"""Minimum set cover, for the few dozen kinds of machine that a fleet has."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import combinations
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)


def fewest(covers: Mapping[Key, frozenset[Hashable]]) -> list[Key]:
    """The fewest keys whose sets hold every element. Among equal answers, earlier keys win."""
    wanted = frozenset().union(*covers.values())
    useful: list[Key] = []
    for key, elements in covers.items():
        if not any(elements <= covers[earlier] for earlier in useful):
            useful.append(key)
    return next(
        list(choice)
        for size in range(len(useful) + 1)
        for choice in combinations(useful, size)
        if frozenset().union(*(covers[key] for key in choice)) == wanted
    )
