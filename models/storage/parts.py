"""The base class of the components that a model file stores, and their validation."""

import dataclasses
import reprlib
from typing import Any, ClassVar

import numpy as np

from ..errors import ModelError

NOT_IN_ID = {"in_id": False}
"""Field metadata that excludes a field from the model id, such as the time of training."""
OMIT_IF_EMPTY = {"omit_if_empty": True}
"""Field metadata for a field that released files lack, so that they keep their bytes and ids."""


def stored_as(name: str) -> dict[str, str]:
    """Return field metadata that stores and hashes a field under `name`.

    With `field(metadata=stored_as("old_name"))`, renaming a field changes no file and no model id.
    """
    return {"stored_as": name}


def get_stored_name(field: dataclasses.Field[Any]) -> str:
    return field.metadata.get("stored_as", field.name)


class Part:
    """A dataclass of arrays, JSON values and other parts: `class Linear(Part, tag="Linear")`.

    The file identifies a part by its tag, so the class may be renamed; a renamed field needs
    `stored_as`. A field that is missing from a file gets its default, which must therefore
    reproduce that file's labels. Any other change of fields needs a step in `migrations.py`.

    Compiled code has no bounds checks, so each part validates its fields in `__post_init__`.
    """

    file_tag: ClassVar[str]
    by_tag: ClassVar[dict[str, type[Part]]] = {}

    def __init_subclass__(cls, tag: str) -> None:
        cls.file_tag = tag
        Part.by_tag[tag] = cls

    def validate_field(
        self, name: str, is_valid: object, constraint: str, actual: object = dataclasses.MISSING
    ) -> None:
        """Raise `ModelError` ("<name> must <constraint>, got <actual>") unless `is_valid`.

        `actual` defaults to the value of the field `name`.
        """
        if not is_valid:
            value = getattr(self, name) if actual is dataclasses.MISSING else actual
            value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            raise self._build_error(name, constraint, reprlib.repr(value))

    def validate_array(self, name: str, dtype: type, *shape: int | None) -> None:
        """Raise `ModelError` unless the field `name` is a finite array of `dtype` and `shape`.

        `None` in `shape` matches any size.
        """
        array = getattr(self, name)
        is_array = isinstance(array, np.ndarray)
        if not (is_array and array.dtype == dtype and _is_matching_shape(array.shape, shape)):
            expected = _describe_array(dtype, shape)
            actual = _describe_array(array.dtype, array.shape) if is_array else reprlib.repr(array)
            raise self._build_error(name, f"be {expected}", actual)
        if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
            raise self._build_error(name, "be finite", str(array[~is_finite][0]))

    def validate_offsets(self, name: str, total: int, dtype: type = np.int64) -> None:
        """Raise `ModelError` unless the field `name` ascends from 0 to `total`."""
        self.validate_array(name, dtype, None)
        offsets = getattr(self, name)
        is_valid = len(offsets) and offsets[0] == 0 and offsets[-1] == total
        is_valid = is_valid and np.all(offsets[:-1] <= offsets[1:])
        self.validate_field(name, is_valid, f"ascend from 0 to {total}", offsets[-5:])

    def _build_error(self, name: str, constraint: str, actual: str) -> ModelError:
        return ModelError(f"{type(self).__name__}.{name} must {constraint}, got {actual}")


def _is_matching_shape(actual: tuple[int, ...], expected: tuple[int | None, ...]) -> bool:
    return len(actual) == len(expected) and all(
        size in (None, actual_size) for size, actual_size in zip(expected, actual, strict=True)
    )


def _describe_array(dtype: Any, shape: tuple[int | None, ...]) -> str:
    sizes = ", ".join("any" if size is None else str(size) for size in shape)
    return f"{np.dtype(dtype)} with shape ({sizes}{',' * (len(shape) == 1)})"
