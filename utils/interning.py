"""Interning: the replacement of repeated values by indices into a list of the distinct ones."""

from collections.abc import Hashable, Iterable


def intern_values[T: Hashable](values: Iterable[T]) -> tuple[list[T], list[int]]:
    """Return the distinct `values` in order of first occurrence, and the index in that list of each of `values`.

    >>> intern_values(["red", "blue", "red"])
    (['red', 'blue'], [0, 1, 0])
    """
    index_by_value: dict[T, int] = {}
    indices = [index_by_value.setdefault(value, len(index_by_value)) for value in values]
    return list(index_by_value), indices
