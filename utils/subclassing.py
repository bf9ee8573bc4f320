"""Helpers for base classes whose attributes describe how a subclass implements its methods."""

from collections.abc import Iterable, Mapping
from typing import Any


def set_undeclared_attributes(subclass: type, values: Mapping[str, Any]) -> None:
    """Set each of `values` as an attribute of `subclass`, unless its own class body declares that attribute."""
    for name, value in values.items():
        if name not in vars(subclass):
            setattr(subclass, name, value)


def has_overrides(subclass: type, base_class: type, method_names: Iterable[str]) -> bool:
    """Return whether any of `method_names` resolves to another function on `subclass` than on `base_class`."""
    return any(getattr(subclass, name, None) is not getattr(base_class, name, None) for name in method_names)


def reset_attributes_on_override(
    subclass: type, root_class: type, method_names: Iterable[str], attribute_names: Iterable[str]
) -> None:
    """Reset `attribute_names` to their values on `root_class`, if `subclass` overrides any of `method_names`.

    An attribute that the class body of `subclass` declares is kept.
    """
    parent_class = next(base for base in subclass.__bases__ if issubclass(base, root_class))  # skips mixins
    if has_overrides(subclass, parent_class, method_names):
        set_undeclared_attributes(subclass, {name: getattr(root_class, name) for name in attribute_names})
