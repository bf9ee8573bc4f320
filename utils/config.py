"""Declaration and validation of settings.

A setting is a dataclass field, declared once, with its default and help text, by the task or game that reads it.
Modules that declare settings must not import PyTorch or other slow libraries, so that `--help` and the error for a
mistyped key appear immediately.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache, partial
from typing import Any, NoReturn, get_args, get_origin, get_type_hints

from .errors import InputError, make_unknown_name_error, require_choice, require_range
from .imports import get_signature

_BOOLEAN_BY_TEXT = {
    "true": True,
    "false": False,
    "1": True,
    "0": False,
    "yes": True,
    "no": False,
    "on": True,
    "off": False,
}


@dataclass(frozen=True)
class SettingSpec:
    """The declaration of one setting.

    Args:
        help: the text that `--help` prints.
        effective_default: the value that applies if the setting is omitted. The field's own default may be None.
        choices: the allowed strings; empty to allow any.
        bounds: `(minimum,)` or `(minimum, maximum)`, inclusive; empty to allow any number.
        tasks: for a game's setting, the tasks that it affects; empty for all.
        unused_when: the conditions under which the setting has no effect. Each maps its wording in the error message
            to a predicate on the task's settings.
        key: the command-line key; by default the field's name.
        group: for a dictionary field, the spec of each entry, whose command-line key is `FIELD.ENTRY`.
        value_type: the type that `parse_value` converts to. `get_setting_specs` sets it from the annotation.
        field_name: the name of the dataclass field. `get_setting_specs` sets it.
    """

    help: str
    effective_default: Any = None
    choices: Sequence[str] = ()
    bounds: tuple[float, ...] = ()
    tasks: Sequence[str] = ()
    unused_when: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    key: str = ""
    group: Mapping[str, SettingSpec] = field(default_factory=dict)
    value_type: Any = str
    field_name: str = ""

    def find_unused_reason(self, settings: Any) -> str | None:
        """Return the first key of `unused_when` whose predicate holds for the task's `settings`, or None."""
        return next((reason for reason, is_unused in self.unused_when.items() if is_unused(settings)), None)

    def parse_value(self, value: Any) -> Any:
        """Return `value` converted to `value_type`. Raise `InputError` if it violates `bounds` or `choices`."""
        if value is None:
            return None
        if get_origin(self.value_type) is list and isinstance(value, list | tuple):
            if not value:
                raise InputError(f"{self.key}=[] is empty")
            item_spec = replace(self, value_type=get_args(self.value_type)[0])
            return [item_spec.parse_value(item) for item in value]
        if self.value_type is bool and not isinstance(value, bool):
            text = str(value).lower()
            require_choice(self.key, text, _BOOLEAN_BY_TEXT)
            return _BOOLEAN_BY_TEXT[text]
        if self.value_type in (int, float):
            value = self._parse_number(value)
            if self.bounds:
                require_range(self.key, value, *self.bounds)
        if self.choices and isinstance(value, str):
            value = value.lower()
            require_choice(self.key, value, self.choices)
        return value

    def _parse_number(self, value: Any) -> float:
        """Convert `value` to `value_type`. An `int` setting also accepts an integral float, such as `1e6`."""
        try:
            number = value if type(value) is int else float(value)
            if self.value_type is float or number == int(number):
                return self.value_type(number)
        except TypeError, ValueError, OverflowError:
            pass
        expected = "an integer" if self.value_type is int else "a number"
        raise InputError(f"{self.key}={value} is not {expected}")


def make_setting_field(default: Any, help: str, **spec_fields: Any) -> Any:
    """Return a dataclass field that is a command-line setting. `help` and `spec_fields` go to `SettingSpec`."""
    spec_fields.setdefault("effective_default", default)
    return field(default=default, metadata={"setting": SettingSpec(help, **spec_fields)})


def get_setting_specs(settings_class: type) -> dict[str, SettingSpec]:
    """Return the specs of `settings_class` by command-line key. The result is cached, so do not modify it.

    The settings are the fields made by `make_setting_field`. If there are none, as in a user's class, they are the
    constructor's parameters.
    """
    return _build_setting_specs(settings_class)


@cache
def _build_setting_specs(settings_class: type) -> dict[str, SettingSpec]:
    specs_by_field = _read_field_specs(settings_class) or _infer_constructor_specs(settings_class)
    specs_by_key = {}
    for field_name, spec in specs_by_field.items():
        if spec.group:
            for entry_name, entry_spec in spec.group.items():
                key = f"{field_name}.{entry_name}"
                specs_by_key[key] = replace(entry_spec, key=key, field_name=field_name)
        else:
            key = spec.key or field_name
            specs_by_key[key] = replace(spec, key=key, field_name=field_name)
    return specs_by_key


def _read_field_specs(settings_class: type) -> dict[str, SettingSpec]:
    """Return the spec of each field made by `make_setting_field`, by field name."""
    if not is_dataclass(settings_class):
        return {}
    specs = {entry.name: entry.metadata["setting"] for entry in fields(settings_class) if "setting" in entry.metadata}
    if not specs:
        return {}  # a user's dataclass, whose annotations may not be resolvable
    type_hints = get_type_hints(settings_class)
    return {name: replace(spec, value_type=_resolve_value_type(type_hints[name])) for name, spec in specs.items()}


def _infer_constructor_specs(settings_class: type) -> dict[str, SettingSpec]:
    """Return an untyped spec for each named parameter of the constructor of `settings_class`."""
    specs = {}
    for name, parameter in get_signature(settings_class).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            default = None if parameter.default is parameter.empty else parameter.default
            specs[name] = SettingSpec("", default, value_type=Any)
    return specs


def _resolve_value_type(type_hint: Any) -> Any:
    """Return `type_hint`, or its first member if it is a union. `Any` becomes `str`: an object is given by name."""
    value_type = type_hint if get_origin(type_hint) in (None, list) else get_args(type_hint)[0]
    return str if value_type is Any else value_type


@dataclass(frozen=True)
class ValidatedSettings:
    """Base class of settings dataclasses that convert and validate each field on construction."""

    def __post_init__(self) -> None:
        for key, spec in get_setting_specs(type(self)).items():
            is_group_entry = key.startswith(f"{spec.field_name}.")  # validated by the code that reads the group
            if not is_group_entry:
                object.__setattr__(self, spec.field_name, spec.parse_value(getattr(self, spec.field_name)))


def reject_unused_setting(key: str, reason: str) -> NoReturn:
    """Raise the `InputError` "`key` has no effect `reason`". `reason` is a phrase such as "on speaker=human"."""
    raise InputError(f"{key} has no effect {reason}")


def bind_settings(function: Callable, settings: Any, optional_names: Sequence[str], description: str) -> Callable:
    """Return `function` with those fields of `settings` bound that are in both `optional_names` and its signature.

    Raise `InputError` if a field in `optional_names` differs from its default but `function` does not accept it.
    `description` identifies `function` in that error.
    """
    parameters = get_signature(function).parameters
    default_settings = type(settings)()
    kwargs = {}
    for name in optional_names:
        value = getattr(settings, name)
        if name in parameters:
            kwargs[name] = value
        elif repr(value) != repr(getattr(default_settings, name)):
            reject_unused_setting(name, f"on {description}")
    return partial(function, **kwargs)


def expand_role_prefixes(group: Mapping[str, SettingSpec]) -> dict[str, SettingSpec]:
    """Return each spec of `group` under three keys: `NAME` for both roles, `speaker.NAME` and `listener.NAME`."""
    return {f"{prefix}{name}": spec for prefix in ("", "speaker.", "listener.") for name, spec in group.items()}


def flatten_role_settings(
    overrides: Mapping[str, Any], specs: Mapping[str, SettingSpec], description: str
) -> dict[str, Any]:
    """Return the values of `overrides` that are not None, with `{"speaker": {NAME: …}}` flattened to `speaker.NAME`.

    The same applies to `listener`. A key that is not in `specs` raises "unknown `description`" as an `InputError`.
    """
    flat_settings: dict[str, Any] = {}
    for key, value in overrides.items():
        if key in ("speaker", "listener") and isinstance(value, Mapping | ValidatedSettings):
            role_settings = vars(value) if isinstance(value, ValidatedSettings) else value
            prefixed_settings = {f"{key}.{name}": role_value for name, role_value in role_settings.items()}
            flat_settings |= flatten_role_settings(prefixed_settings, specs, description)
        elif key not in specs:
            raise make_unknown_name_error(description, key, specs)
        elif value is not None:
            flat_settings[key] = value
    return flat_settings


def get_role_settings(flat_settings: Mapping[str, Any], role: str) -> dict[str, Any]:
    """Return the `flat_settings` that apply to `role`, without prefixes. `ROLE.NAME` overrides `NAME`."""
    prefix = f"{role}."
    shared_settings = {key: value for key, value in flat_settings.items() if "." not in key}
    role_settings = {key.removeprefix(prefix): value for key, value in flat_settings.items() if key.startswith(prefix)}
    return shared_settings | role_settings
