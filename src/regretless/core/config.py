"""`Settings`, the base class of policies and problems, and its conversion to and from specs (`name:key=value`)."""

import enum
import importlib
import re
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Meta

from regretless.core.errors import InputError, create_unknown_name_error
from regretless.core.limits import MAX_MAGNITUDE
from regretless.core.spec_parser import format_value, parse_value


class Family(enum.StrEnum):
    """A kind of problem. Policy names are looked up within one."""

    K_ARMED = "k-armed"
    CONTEXTUAL = "contextual"
    MDP = "mdp"


class Principle(enum.StrEnum):
    """The exploration principle that a policy follows."""

    NAIVE = "naive exploration"
    OPTIMISTIC_INITIALISATION = "optimistic initialisation"
    OPTIMISM = "optimism under uncertainty"
    MATCHING = "probability matching"
    INFORMATION = "information-state search"


Probability = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1, le=10**12)]


def describe_setting(description: str) -> Meta:
    """Return a setting's description as metadata: `Annotated[Probability, describe_setting("…")]`."""
    return Meta(description=description)


class SettingInfo(NamedTuple):
    """One field of a settings class, as `regretless list`, the docs and the playground show it."""

    name: str
    default: Any
    description: str
    allowed_values: str
    annotation: Any

    @property
    def is_sequence(self) -> bool:
        """Whether the setting accepts several values, as `means=0.2,0.8` does."""
        return _has_tuple_type(self.annotation)


def _has_tuple_type(annotation: Any) -> bool:
    return typing.get_origin(annotation) is tuple or any(map(_has_tuple_type, typing.get_args(annotation)))


class Settings(msgspec.Struct, frozen=True):
    """An immutable policy or problem, whose fields are converted and validated by their annotations.

    A subclass checks constraints between fields in `validate_settings`.

    Attributes:
        name: The name that selects the class in a spec.
        family: The kind of problem within which `name` is looked up.
    """

    name: ClassVar[str] = ""
    family: ClassVar[Family] = Family.K_ARMED

    def __post_init__(self) -> None:
        for setting in self.describe_settings():
            value = _convert_setting(self.get_spec_name(), setting, getattr(self, setting.name))
            msgspec.structs.force_setattr(self, setting.name, value)
        self.validate_settings()

    def validate_settings(self) -> None:
        """Raise `InputError` if the settings are inconsistent with each other."""

    @classmethod
    def get_spec_name(cls) -> str:
        """Return the name in a spec: `name`, or `module.Class` for a user's class that does not set one."""
        is_builtin = cls.__module__.startswith("regretless.")
        return cls.name if is_builtin else vars(cls).get("name") or f"{cls.__module__}.{cls.__name__}"

    @classmethod
    def describe_settings(cls) -> tuple[SettingInfo, ...]:
        """Return a description of each field, in declaration order."""
        if cls not in _SETTINGS_BY_CLASS:
            _SETTINGS_BY_CLASS[cls] = tuple(map(_describe_field, msgspec.structs.fields(cls)))
        return _SETTINGS_BY_CLASS[cls]

    def replace(self, **changes: object) -> Self:
        """Return a copy with some settings changed.

        Args:
            **changes: The new value of each setting to change, by name.

        Returns:
            A new, validated object of the same class.

        Raises:
            InputError: If a name is not a setting, or a value is invalid.
        """
        return build_settings(type(self), msgspec.structs.asdict(self) | changes)

    @property
    def spec(self) -> str:
        """The shortest spec for this object. It omits settings that have no text form, such as tables."""
        assignments = [
            f"{setting.name}={format_value(getattr(self, setting.name))}"
            for setting in self.describe_settings()
            # The annotation `Any` marks a setting that has no text form.
            if setting.annotation is not Any and getattr(self, setting.name) != setting.default
        ]
        return ":".join([self.get_spec_name(), *assignments])


_SETTINGS_BY_CLASS: dict[type, tuple[SettingInfo, ...]] = {}


def _describe_field(field: msgspec.structs.FieldInfo) -> SettingInfo:
    descriptions = [meta.description for meta in getattr(field.type, "__metadata__", ()) if meta.description]
    annotation = Any if getattr(field.type, "__origin__", None) is Any else field.type
    return SettingInfo(
        field.name,
        field.default,
        "".join(descriptions[-1:]),
        _describe_allowed_values(annotation),
        annotation,
    )


def _describe_allowed_values(annotation: Any) -> str:
    """Return the values that `annotation` allows, as text such as "a number, at least 0"."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        bound_phrases = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
        bounds = [
            f"{phrase} {getattr(meta, attribute):g}"
            for meta in arguments[1:]
            for attribute, phrase in bound_phrases.items()
            if getattr(meta, attribute) is not None
        ]
        return ", ".join(
            [_describe_allowed_values(arguments[0]), *([" and ".join(bounds)] if bounds else [])]
        )
    if origin in (typing.Union, types.UnionType):
        return " or ".join(
            _describe_allowed_values(option) for option in arguments if option is not types.NoneType
        )
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin is tuple:
        size = "a list" if arguments[-1] is Ellipsis else f"a list of {len(arguments)}"
        return f"{size} (a,b), each {_describe_allowed_values(arguments[0])}"
    return {float: "a number", int: "an integer", bool: "true or false", str: "text"}.get(annotation, "any")


def _convert_setting(spec_name: str, setting: SettingInfo, raw_value: Any) -> Any:
    """Return `raw_value` converted to the setting's type, or raise `InputError`."""
    if setting.annotation is Any:
        return raw_value
    value = (
        np.asarray(raw_value).tolist()
        if hasattr(raw_value, "__array__") or isinstance(raw_value, range)
        else raw_value
    )
    if isinstance(value, list | tuple):
        value = [item.item() if hasattr(item, "item") else item for item in value]
    candidates = [value]
    if isinstance(value, str):
        # A spec's values are text. The annotation decides whether that is a number, a string or a list.
        candidates = [parse_value(value), value, [parse_value(item) for item in value.split(",")]]
    for candidate in candidates:
        try:
            value = msgspec.convert(candidate, setting.annotation)
        except msgspec.ValidationError:
            continue
        numbers = [item for item in (value if isinstance(value, tuple) else [value]) if type(item) is float]
        if all(abs(number) <= MAX_MAGNITUDE for number in numbers):
            return value
        raise InputError(
            f"{spec_name}: {setting.name} must be finite and within ±{MAX_MAGNITUDE:g}, not {raw_value!r:.80}"
        )
    raise InputError(f"{spec_name}: {setting.name} must be {setting.allowed_values}, not {raw_value!r:.80}")


def build_settings[S: Settings](cls: type[S], values: Mapping[str, Any]) -> S:
    """Return `cls(**values)`, or raise an `InputError` that names the unknown or missing setting."""
    for key in values:
        if key not in cls.__struct_fields__:
            raise create_unknown_name_error(f"{cls.get_spec_name()} setting", key, cls.__struct_fields__)
    for setting in cls.describe_settings():
        if setting.default is msgspec.NODEFAULT and setting.name not in values:
            raise InputError(
                f"{cls.get_spec_name()} requires {setting.name}; write {cls.get_spec_name()}:{setting.name}=…"
            )
    return cls(**values)


def list_settings_classes(module: types.ModuleType, family: Family) -> dict[str, Any]:
    """Return the settings classes of `family` that `module` exports, by spec name."""
    exports = (getattr(module, name) for name in module.__all__)
    classes = (cls for cls in exports if isinstance(cls, type) and issubclass(cls, Settings))
    return {cls.name: cls for cls in classes if cls.name and cls.family == family}


def resolve_class(
    name: str, kind: str, classes_by_name: Mapping[str, Any], *, allow_import: bool = False
) -> Any:
    """Return the class called `name` or, with `allow_import`, import a `name` of the form `module.Class`.

    `kind` is the noun for error messages, such as "policy".
    """
    if name.lower() in classes_by_name:
        return classes_by_name[name.lower()]
    if not (allow_import and re.fullmatch(r"[^\W\d]\w*(\.\w+)+", name)):
        raise create_unknown_name_error(kind, name, classes_by_name)
    module, _, attribute = name.rpartition(".")
    try:
        imported = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"cannot load {kind} {name!r}: {error}; name it as module.Class") from error
    if not isinstance(imported, type):
        raise InputError(f"{name!r} is not a class; name a {kind} as module.Class")
    return imported
