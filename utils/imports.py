"""Import of users' classes and functions by dotted path, and introspection of them."""

import inspect
import pkgutil
from annotationlib import Format
from typing import Any

from .errors import InputError, annotate_user_exception


def import_class(path: str) -> type:
    """Import and return the class at `path`, of the form `package.module.Class`."""
    imported_object = _import_object(path, "is neither a run directory nor a class")
    if not isinstance(imported_object, type):
        raise InputError(f"{path} is not a class")
    return imported_object


def import_function(function_or_path: Any) -> Any:
    """Return `function_or_path` if it is callable; if it is a string `package.module.function`, import it."""
    function = function_or_path
    if isinstance(function_or_path, str):
        function = _import_object(function_or_path, "is not a function")
    if not callable(function):
        raise InputError(f"{function_or_path} is not a function")
    return function


def _import_object(path: str, error_phrase: str) -> Any:
    """Import the object at the dotted `path`. On failure, `error_phrase` follows `path` in the error message."""
    module_name, _, attribute_name = path.rpartition(".")
    try:
        with annotate_user_exception(module_name):
            return pkgutil.resolve_name(f"{module_name}:{attribute_name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{path} {error_phrase} that can be imported ({error})") from None


def get_signature(function: Any) -> inspect.Signature:
    """Return the signature of `function` with annotations as strings, since they may use `TYPE_CHECKING` imports."""
    return inspect.signature(function, annotation_format=Format.STRING)
