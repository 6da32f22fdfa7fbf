"""Lets a data module declare its options as class attributes."""

import dataclasses
import inspect
from typing import dataclass_transform

import lightning as L


@dataclass_transform(kw_only_default=True, eq_default=False)
class Options(L.LightningDataModule):
    """A subclass's annotated attributes are its keyword arguments, and so its keys in a recipe.

    Unlike in a plain dataclass, defaults are inherited as any attribute is: a subclass can change
    one without annotating it, and of two bases, one that leaves a default alone does not undo the other's.
    """

    def __init_subclass__(cls) -> None:
        own = inspect.get_annotations(cls)
        inherited = {
            option.name: option.type
            for base in cls.__bases__
            if dataclasses.is_dataclass(base)
            for option in dataclasses.fields(base)
            if hasattr(cls, option.name)
        }
        cls.__annotations__ = inherited | own
        for name in cls.__annotations__:
            if isinstance(default := vars(cls).get(name), list):
                setattr(cls, name, tuple(default))  # A dataclass refuses a list as a default.
        dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)
        cls.__annotations__ = own

    def __post_init__(self) -> None:
        super().__init__()
