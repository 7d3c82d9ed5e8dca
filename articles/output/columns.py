"""Columnar storage for a batch of label records.

JSON encoding runs no Python code per record. Dicts are created only on request.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain
from operator import itemgetter
from typing import Any, Self

import msgspec
from msgspec import UNSET

from ..records import FacetRecord, LabelRecord

Columns = dict[str, list[Any]]
"""Columns keyed by field name. UNSET marks a record that lacks the field."""

_encode = msgspec.json.Encoder().encode


class RecordColumns(Sequence[LabelRecord]):
    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self._dicts: list[LabelRecord] | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        names = LabelRecord.__required_keys__.union(*(part.columns for part in parts))
        return cls({name: [*chain(*(part._get_column(name) for part in parts))] for name in names})

    def with_facets(self, facets: Mapping[str, Self]) -> Self:
        """Return the records with those of `facets` nested under their names."""
        names = FacetRecord.__annotations__.keys()
        structs = [records.select_columns(names).iter_structs() for records in facets.values()]
        column = [*map(_get_facets_type(tuple(facets)), *structs, strict=True)]
        return type(self)(self.columns | {"facets": column})

    def select_rows(self, row_indices: Sequence[int]) -> Self:
        return type(self)(
            {
                name: [column[index] for index in row_indices]
                for name, column in self.columns.items()
            }
        )

    def select_columns(self, names: Set[str]) -> Self:
        return type(self)({name: self.columns[name] for name in self.columns.keys() & names})

    def to_dicts(self) -> list[LabelRecord]:
        if self._dicts is None:
            # A caller's text may be a str subclass, such as numpy.str_.
            self._dicts = msgspec.to_builtins([*self.iter_structs()], enc_hook=str)
        return self._dicts  # pyright: ignore[reportReturnType]

    def iter_structs(self) -> Iterator[msgspec.Struct]:
        struct, get_ordered_columns = _get_record_type(tuple(self.columns))
        return map(struct, *get_ordered_columns(self.columns), strict=True)

    def __len__(self) -> int:
        return len(self.columns["label"])

    def __iter__(self) -> Iterator[LabelRecord]:
        return iter(self.to_dicts())

    def __getitem__(self, index: Any) -> Any:
        return self.to_dicts()[index]

    def _get_column(self, name: str) -> list[Any]:
        return self.columns.get(name) or [UNSET] * len(self)


@functools.cache
def define_struct(*names: str) -> Callable[..., Any]:
    """Define a struct type with fields `names`. It encodes like a dict at a third of the cost."""
    return msgspec.defstruct("Row", names, namespace={"__reduce__": _reduce_struct}, gc=False)


def encode_json(records: Iterable[LabelRecord]) -> list[bytes]:
    return [
        *map(_encode, records.iter_structs() if isinstance(records, RecordColumns) else records)
    ]


def _reduce_struct(struct: msgspec.Struct) -> tuple[Any, ...]:
    """Pickle cannot import a type that was defined at run time."""
    return _rebuild_struct, (msgspec.structs.asdict(struct),)


def _rebuild_struct(fields: dict[str, Any]) -> Any:
    return define_struct(*fields)(**fields)


@functools.cache
def _get_facets_type(names: tuple[str, ...]) -> Callable[..., Any]:
    """A facet's name need not be a Python identifier."""
    fields = {f"facet_{index}": name for index, name in enumerate(names)}
    return msgspec.defstruct("Facets", fields, rename=fields, gc=False)


@functools.lru_cache(256)
def _get_record_type(names: tuple[str, ...]) -> tuple[Callable[..., Any], Callable[[Columns], Any]]:
    """Return a struct type and column getter in `LabelRecord` order, the same for every batch."""
    ordered = sorted(names, key=[*LabelRecord.__annotations__].index)
    return define_struct(*ordered), itemgetter(*ordered)
