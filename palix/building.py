"""Builds objects from a recipe's values, checking each key and type against the constructor's signature."""

import dataclasses
import difflib
import inspect
import pkgutil
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import ConfigDict, PositiveInt, TypeAdapter, ValidationError

from palix.errors import PalixError

T = TypeVar("T")


def construct(target: Callable[..., T], values: Any, key: str, **given: Any) -> T:
    """Calls `target` with the values found at `key`, and with `given`, which a recipe may not set."""
    if not isinstance(values, Mapping):
        raise PalixError(f"{key} should hold keys and values, not {values!r}.")
    parameters = {name: p for name, p in inspect.signature(target).parameters.items() if name not in given}
    named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    prefix = f"{key}." if key else ""
    if not any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        check_keys(values, named, prefix)
    hints = _hints(target)
    values = {name: _over_default(value, named.get(name)) for name, value in values.items()}
    arguments = {
        name: convert(value, hints.get(name, Any), f"{prefix}{name}")
        for name, value in values.items()
        # `null` undoes an inherited value, even where None is not a choice.
        if value is not None or name not in named or _accepts_none(hints.get(name, Any))
    }
    if missing := [name for name, p in named.items() if p.default is p.empty and name not in arguments]:
        raise PalixError(f"{prefix}{missing[0]} is missing.")
    try:
        return target(**arguments, **given)
    except (ValueError, PalixError) as error:
        raise PalixError(f"{key}: {error}" if key else str(error)) from None


def _over_default(value: Any, parameter: inspect.Parameter | None) -> Any:
    """`decoding: {beams: 3}` changes the beams, and keeps the rest of that task's own decoding."""
    default = parameter and parameter.default
    if isinstance(value, Mapping) and "_target_" not in value and dataclasses.is_dataclass(type(default)):
        return {**vars(default), **value}
    return value


def check_keys(keys: Iterable[str], valid: Iterable[str], prefix: str) -> None:
    valid = list(valid)
    for name in keys:
        if name not in valid:
            close = difflib.get_close_matches(name, valid, n=1)
            hint = f"Did you mean {prefix}{close[0]}?" if close else f"Choose from: {', '.join(valid)}."
            raise PalixError(f"There is no key {prefix}{name}. {hint}")


def convert(value: Any, kind: Any, key: str) -> Any:
    if isinstance(value, Mapping) and "_target_" in value:
        options = {name: item for name, item in value.items() if name != "_target_"}
        return construct(_locate(value["_target_"], key), options, key)
    for option in _options(kind):
        if isinstance(value, Mapping) and isinstance(option, type) and dataclasses.is_dataclass(option):
            return construct(option, value, key)
    if isinstance(value, Mapping):
        inner = next(
            (typing.get_args(o)[1] for o in _options(kind) if typing.get_origin(o) in (dict, Mapping)), Any
        )
        value = {
            name: convert(item, inner, f"{key}.{name}")
            for name, item in value.items()
            if item is not None or inner is Any
        }
    elif isinstance(value, list):
        value = [convert(item, Any, f"{key}[{index}]") for index, item in enumerate(value)]
    return value if kind is Any else _validate(value, kind, key)


def _validate(value: Any, kind: Any, key: str) -> Any:
    if _holds_objects(value):
        if (
            isinstance(value, Mapping)
            and typing.get_origin(name := next(iter(typing.get_args(kind)), None)) is typing.Literal
        ):
            check_keys(value, typing.get_args(name), f"{key}.")
        return value
    if any(dataclasses.is_dataclass(option) for option in _options(kind)) and value is not None:
        raise PalixError(f"{key} should hold keys and values, not {value!r}.")
    if Sequence[str] in _options(kind) and str not in _options(kind):
        value = [value] if isinstance(value, str) else value
    # A folder or a prompt may well be a whole number; a fraction has lost its spelling, so it is refused.
    wants_text = str in _options(kind) and not {int, float, PositiveInt} & set(_options(kind))
    value = str(value) if wants_text and type(value) is int else value
    try:
        return TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(value)
    except ValidationError as error:
        hint = " Put text in quotes." if wants_text else ""
        raise PalixError(f"{key} is {value!r}. {error.errors()[0]['msg']}.{hint}") from None


def _holds_objects(value: Any) -> bool:
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    return any(
        not isinstance(item, str | int | float | list | dict | None) or _holds_objects(item) for item in items
    )


def _options(kind: Any) -> tuple[Any, ...]:
    return typing.get_args(kind) if typing.get_origin(kind) in (typing.Union, types.UnionType) else (kind,)


def _accepts_none(kind: Any) -> bool:
    return kind is Any or type(None) in _options(kind)


def _hints(target: Callable) -> dict[str, Any]:
    """Types as far as they can be known: some libraries name ones that they import only for type checkers."""
    if not dataclasses.is_dataclass(target):
        owners = [(target.__init__ if isinstance(target, type) else target)]  # type: ignore[misc]
    else:
        owners = list(reversed(target.__mro__))
    hints = {}
    for owner in owners:
        scope = vars(sys.modules[owner.__module__]) if hasattr(owner, "__module__") else {}
        for name, hint in inspect.get_annotations(owner).items():
            try:
                hints[name] = typing.get_type_hints(
                    types.SimpleNamespace(__annotations__={name: hint}), scope
                )[name]
            except (NameError, TypeError, AttributeError):
                hints[name] = Any
    return hints


def _locate(path: Any, key: str) -> Callable:
    try:
        target = pkgutil.resolve_name(str(path))
    except (ImportError, AttributeError, ValueError) as error:
        raise PalixError(
            f"{key}._target_: cannot import {path}. {error}. Put your own module beside the recipe."
        ) from None
    if not callable(target):
        raise PalixError(f"{key}._target_: {path} is not a class or function.")
    return target
