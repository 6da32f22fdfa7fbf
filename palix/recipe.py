"""Reads a recipe into plain values: its `extends`, the command line's overrides, and `${...}` references."""

import copy
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import InterpolationToMissingValueError, MissingMandatoryValue, OmegaConfBaseException

import palix.recipes
from palix.building import construct
from palix.errors import PalixError
from palix.model.config import ModelConfig

SHIPPED = Path(next(iter(palix.recipes.__path__)))
MAX_BYTES, MAX_VALUES = 1_000_000, 100_000
ENVIRONMENT = re.compile(r"(?<!\\)\$\{oc\.env:[^{}]*\}")
INCIDENTAL = re.compile(
    r"run_dir|model\.fallback|compile|shard_size|activation_checkpointing|checkpoint"
    r"|data\.(workers|micro_batch_tokens|cache_gigabytes|max_bad_share)"
    r"|trainer\.(accelerator|devices|num_nodes|strategy|log|enable_|profiler|num_sanity)"
)
"""How the keys begin that can change neither what is learned nor how it is scored."""
ADJUSTABLE = {"vision.resolution", "vision.pool", "backbone.dropout"}
"""The keys of a model that may differ from those of its weights."""
WHICH_ROWS = ("source", "split", "root", "columns", "holdout")
TRAINING_ONLY = ("weight", "by_size", "max_epochs", "augment", "limit")
Values = dict[str, Any]


class Loader(yaml.SafeLoader):
    """YAML with fewer surprises: `no`, `007`, `1:30` and dates stay text, and `1e-4` is a number."""

    yaml_implicit_resolvers: dict = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"the key {name!r} is there twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


class Dumper(yaml.SafeDumper):
    """Quotes whatever either `Loader` or ordinary YAML would not read as text."""


for _tag, _pattern in {
    "bool": "true|false|True|False",
    "null": "null|~|",
    "int": r"-?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    for _class in (Loader, Dumper):
        _class.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def find(name: str | Path, beside: Path = Path(), *, but_not: Sequence[Path] = ()) -> Path:
    if (beside / name / "recipe.yaml").is_file():  # A run stands for its recipe.
        return (beside / name / "recipe.yaml").resolve()
    shipped = SHIPPED / Path(name).as_posix().removeprefix("recipes/")
    for path in (beside / name, shipped, shipped.with_name(f"{shipped.name}.yaml")):
        if path.is_file() and path.resolve() not in but_not:
            return path.resolve()
    if (beside / name).resolve() in but_not:
        raise PalixError(f"{name} extends itself.")
    folder = shipped.parent if shipped.parent.is_dir() and shipped.is_relative_to(SHIPPED) else SHIPPED
    names = sorted(str(path.relative_to(SHIPPED)) + "/" * path.is_dir() for path in folder.glob("[a-z0-9]*"))
    asker = f", which {but_not[-1].name} extends" if but_not else ""
    raise PalixError(f"There is no recipe {name}{asker}. Shipped ones include: {', '.join(names)}.")


def load(name: str | Path, overrides: Sequence[str] = ()) -> Values:
    return resolve(compose(name, overrides))


def model(name: str) -> ModelConfig:
    """A preset, for use from Python."""
    return construct(ModelConfig, resolve(_lay(None, name, ["model"], Path(), ())), "model")


def compose(name: str | Path, overrides: Sequence[str] = ()) -> Values:
    """The recipe with its `${...}` references still in place."""
    path, defaults = find(name), _read(SHIPPED / "defaults.yaml", (), {})
    values = _read(path, (), defaults)
    allow_own_modules(path)
    if "_target_" in values:  # One task, such as a benchmark: fine-tune on it and evaluate on it.
        roles = ("train", "eval") if _has_splits(values.get("source")) else ("train",)
        tasks = {role: {path.stem: {"extends": str(path)}} for role in roles}
        values = _lay(defaults, {"extends": "finetune/base.yaml", "data": tasks}, (), SHIPPED, ())
    # A model's name replaces the whole model, so it goes before changes to its parts.
    for override in sorted(overrides, key=lambda override: not override.startswith("model=")):
        key, equals, text = override.partition("=")
        if not (key and equals):
            raise PalixError(
                f"{override!r} is not an override. Write key=value, as in trainer.max_steps=100."
            )
        *parents, leaf = key.split(".")
        node = values
        for depth, parent in enumerate(parents):
            if not isinstance(node.get(parent), dict):
                if node.get(parent) is not None:
                    raise PalixError(
                        f"{key}: {'.'.join(parents[: depth + 1])} has no keys. Give it a whole new value."
                    )
                node[parent] = {}
            node = node[parent]
        value = _override_value(text)
        _check_drops(node, {leaf: value}, parents)
        node[leaf] = _lay(node.get(leaf), value, key.split("."), Path(), ())
    _settle_fallback(values)
    _examine_holdouts(values.get("data"))
    return values


def _settle_fallback(values: Values) -> None:
    """`model.fallback` names a preset that gives way to `init_from`'s model. An altered one does not."""
    model = values.get("model")
    if not (isinstance(model, dict) and (preset := model.pop("fallback", None)) and values.get("init_from")):
        return
    if changes(_lay(None, str(preset), ["model"], Path(), ()), model).keys() <= ADJUSTABLE:
        model["fallback"] = preset


def _examine_holdouts(data: Any) -> None:
    """A training task with a `holdout` is scored on it, by the evaluation task of the same name."""
    if not (
        isinstance(data, dict) and all(isinstance(data.get(role, {}), dict) for role in ("train", "eval"))
    ):
        return
    for name, task in data.get("train", {}).items():
        if not (isinstance(task, dict) and task.get("holdout")):
            continue
        if not isinstance(exam := data.setdefault("eval", {}).get(name, {}), dict):
            continue
        if "palix.data.demo." in str(exam.get("source")):  # Inherited from a shipped recipe.
            del exam["source"]
        if other := [key for key in WHICH_ROWS if key in exam and exam[key] != task.get(key)]:
            raise PalixError(
                f"data.eval.{name} scores the holdout of data.train.{name}, so their {other[0]} must be the "
                "same. For other data, give the evaluation task another name."
            )
        if "_target_" not in exam:
            taught = {key: value for key, value in task.items() if key not in TRAINING_ONLY}
            exam = _lay(taught, exam, ["data", "eval", name], Path(), ())
        data["eval"][name] = copy.deepcopy(exam | {key: task[key] for key in WHICH_ROWS if key in task})


def allow_own_modules(path: Path) -> None:
    """Lets a `_target_` name a module in the current folder, or beside this recipe."""
    folders = [Path.cwd()] if path.is_relative_to(SHIPPED.resolve()) else [Path.cwd(), path.parent]
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]


def resolve(values: Values) -> Values:
    try:
        return OmegaConf.to_container(OmegaConf.create(values), resolve=True, throw_on_missing=True)  # type: ignore[return-value]
    except (MissingMandatoryValue, InterpolationToMissingValueError):
        key = next(key for key, value in flatten(values) if value == "???")
        raise PalixError(f"This recipe needs {key}. Add {key}=... to the command.") from None
    except OmegaConfBaseException as error:
        if "'data_dir' not found" in str(error):
            needy = str(error.full_key).partition(".source")[0].removesuffix(".data_dir")
            raise PalixError(f"{needy} needs data_dir. Add data_dir=... to the command.") from None
        reason = str(error).splitlines()[0]
        raise PalixError(
            f"{error.full_key}: {reason}. To keep ${{...}} as text, put a backslash before it."
        ) from None


def dump(composed: Values) -> str:
    """YAML that needs no other recipe. Environment variables, which may hold secrets, stay named."""
    marks: dict[str, str] = {}

    def hide(text: str) -> str:
        """Swaps each variable for private-use characters, which pass through `resolve` untouched."""
        return ENVIRONMENT.sub(lambda found: marks.setdefault(found[0], f"\ue000{len(marks)}\ue000"), text)

    def restore(text: str) -> str:
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)  # What still looks like a reference is text.
        for variable, mark in marks.items():
            text = text.replace(mark, variable)
        return text

    values = _map_text(resolve(_map_text(composed, hide)), restore)
    return yaml.dump(values, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def parse(text: str) -> Values:
    return yaml.load(text, Loader)


def flatten(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(values, dict) and values:
        for key, value in values.items():
            yield from flatten(value, f"{prefix}.{key}" if prefix else str(key))
    else:
        yield prefix, values


def changes(old: Values, new: Values) -> dict[str, tuple[Any, Any]]:
    """The keys that differ, each with both its values."""
    before, after = dict(flatten(old)), dict(flatten(new))
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def spell_changes(changed: dict[str, tuple[Any, Any]]) -> str:
    return "; ".join(f"{key}: {old!r} there, {new!r} here" for key, (old, new) in changed.items())


def _nodes(node: Any) -> Iterator[bool]:
    """One for each value, counting what an alias repeats."""
    yield True
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _nodes(child)


def _map_text(node: Any, change: Callable[[str], str]) -> Any:
    if isinstance(node, dict):
        return {key: _map_text(value, change) for key, value in node.items()}
    if isinstance(node, list):
        return [_map_text(value, change) for value in node]
    return change(node) if isinstance(node, str) else node


def _override_value(text: str) -> Any:
    """Lists, mappings and quotes are YAML. Anything else is one value, whatever colons or hashes it holds."""
    try:
        value = parse(text)
    except yaml.YAMLError:
        return text
    if text.startswith(("[", "'", '"')) or (text.startswith("{") and (":" in text or text == "{}")):
        return value
    return text if isinstance(value, str | dict | list) or "#" in text or not text else value


def _read(path: Path, readers: Sequence[Path], base: Any, key: Sequence[str] = ()) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise PalixError(f"{path} is over {MAX_BYTES:,} bytes, too large to be a recipe.")
    try:
        with path.open("rb") as file:
            values = yaml.load(file, Loader)
        if next(islice(_nodes(values), MAX_VALUES, None), None):
            raise PalixError(f"{path} has too many values for a recipe: the limit is {MAX_VALUES:,}.")
    except RecursionError:
        raise PalixError(f"{path} is nested too deeply, or holds itself.") from None
    except yaml.YAMLError as error:
        raise PalixError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise PalixError(f"{path} is not a recipe: it should hold keys and values.")
    return _lay(base, values, key, path.parent, [*readers, path])


def _has_splits(source: Any) -> bool:
    return isinstance(source, dict) and "_target_" not in source


def _check_drops(tasks: Values, layer: Values, key: Sequence[str]) -> None:
    """A misspelt name would leave the task that was meant in the mixture."""
    for name, value in layer.items() if tasks and list(key) in (["data", "train"], ["data", "eval"]) else ():
        if value is None and name not in tasks:
            raise PalixError(
                f"{'.'.join(key)}.{name}: there is no such task to drop, only: {', '.join(tasks)}."
            )


def _lay(base: Any, layer: Any, key: Sequence[str], folder: Path, readers: Sequence[Path]) -> Any:
    """`layer` over `base`. Mappings merge, unless the layer builds another class. All else replaces."""
    if list(key) == ["model"] and isinstance(layer, str):
        base, layer = (
            None,
            {"extends": layer if layer.endswith((".yaml", ".yml")) else f"models/{layer}.yaml"},
        )
    if not isinstance(layer, dict):
        return layer
    layer = {str(name): value for name, value in layer.items()}
    if parent := layer.pop("extends", None):
        # A task or a model is all that its file says. Only the top level builds on the defaults.
        base = _read(find(str(parent), folder, but_not=readers), readers, None if key else base, key)
    if not isinstance(base, dict) or layer.get("_target_", base.get("_target_")) != base.get("_target_"):
        base = {}
    if "_target_" in base and list(key[-1:]) == ["source"] and "train" in layer:
        base = {}  # Sources by split take a reader's place.
    _check_drops(base, layer, key)
    return base | {
        name: _lay(base.get(name), value, [*key, name], folder, readers) for name, value in layer.items()
    }
