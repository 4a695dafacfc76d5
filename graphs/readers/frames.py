"""Converts the frames of Polars, Arrow and other libraries to pandas, through Arrow's stream protocol."""

from typing import Any

import pandas as pd
import pyarrow  # type: ignore[import-untyped,unused-ignore]

from spikeloom.base.errors import InputError

_INDEX = "__index_level_0__"  # what Arrow calls the nameless index of a pandas frame


def is_frame(value: Any) -> bool:
    """Tell whether this is a frame, or one column of a frame, of any library."""
    kind = type(value)  # some objects answer to any attribute
    is_lazy = hasattr(kind, "collect_schema")
    return is_lazy or hasattr(kind, "__arrow_c_stream__") or isinstance(value, pd.DataFrame | pd.Series)


def as_pandas(value: Any, origin: str = "the frame") -> Any:
    """Convert a frame to a pandas frame, and a column to an array. Anything else is returned as it is."""
    if isinstance(value, pd.DataFrame | pd.Series) or not is_frame(value):
        return value
    if not hasattr(value, "__arrow_c_stream__"):
        raise InputError(f"{origin}: a lazy frame has no rows yet; pass its .collect()")
    try:
        rows = pyarrow.chunked_array(value)
        is_table = pyarrow.types.is_struct(rows.type)
        table = pyarrow.Table.from_struct_array(rows) if is_table else pyarrow.table([rows], ["0"])
        # Integers with gaps would otherwise pass through floats, which merges large ids.
        frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True, date_as_object=False)
    except pyarrow.ArrowException as error:
        raise InputError(
            f"{origin}: a column has a type that is not read; cast it to text or numbers ({error})"
        ) from None
    if _INDEX in frame:
        return frame.set_index(_INDEX).rename_axis(None)
    return frame if is_table else frame["0"].to_numpy()
