"""The programs around an exported network: its self-test, and an example that reads and writes CSV."""

from collections.abc import Mapping, Sequence

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.c.network import NetworkSource
from spikeloom.conversion.c.source import Constants, render
from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.readers.layout import ends_in_list
from spikeloom.graphs.readers.table import NO_VALUE

_SPARE_CELLS = 256


def self_test_files(
    network: NetworkSource, signals: Mapping[str, Array], inputs: Array | Events, keys: Array | None = None
) -> dict[str, str]:
    """Return the self-test, and what starts it on a bare processor.

    Args:
        signals: The reference's spikes, by population.
        inputs: int8 `[steps, samples, slots, channels]`, or a stream's events, whose nodes have the `keys`.
    """
    assert network.readout
    constants = Constants()
    if isinstance(inputs, Events):
        constants.add("keys", keys, "uint64")
        for name, array in zip(("sources", "targets", "times", "values", "known"), inputs, strict=True):
            if array.size:
                constants.add(name, array)
    else:
        constants.add("inputs", inputs.swapaxes(0, 1), "int8")
    fired = [signals[population.name] for population in network.stage.populations]
    bits = np.concatenate([own.reshape(*own.shape[:2], -1) for own in fired], 2).swapaxes(0, 1)
    constants.add("expected_spikes", np.packbits(bits, bitorder="little"))
    last = signals[network.readout.source][:, :, 0].astype(np.int64)
    constants.add("expected_totals", (last @ network.readout.weights.astype(np.int64)).sum(0), "int64")
    values = {
        "constants": constants,
        "populations": network.populations,
        "samples": len(bits),
        "spikes": np.count_nonzero(bits),
        "is_stream": isinstance(inputs, Events),
        "has_values": isinstance(inputs, Events) and inputs.values.size,
        "test_nodes": 0 if keys is None else len(keys),
    }
    names = "self_test.h", "self_test.c", "cortex-m4/start.c", "cortex-m4/link.ld"
    return {name: render(name, **values) for name in names}


def samples_program(network: NetworkSource, outputs: Sequence[str], class_offsets: Array | None) -> dict[str, str]:
    """Return the program for sequences or trees. It names the class whose logit plus offset is largest, if any."""
    assert network.readout
    assert network.gather
    constants = Constants()
    constants.add_texts("output_names", outputs)
    if class_offsets is not None:
        constants.add("class_offsets", class_offsets, "float64")
    main = render(
        "samples_main.c",
        constants=constants,
        has_classes=class_offsets is not None,
        is_fixed=network.readout.time == "fixed",
        each_step=network.readout.time == "each",
        takes_spikes=network.gather["takes_spikes"],
        values=network.gather["slots"] * network.gather["channels"],
    )
    return {"main.c": main, "csv.h": render("csv.h")}


def stream_program(log: EventLog, schema: Schema, attributes: Sequence[str]) -> dict[str, str]:
    """Return the program for a stream. It reads *fields*: the ends, the time, and each cell of the run's columns."""
    places = list(schema.columns[:3])
    first_fields = {}
    for name in dict.fromkeys([*(code.name for code in log.codes), *filter(None, [log.timing.column])]):
        first_fields[name] = len(places)
        places += schema.positions(name)
    names = [schema.header[place] for place in places]
    names[:3] = [name or usual for name, usual in zip(names, ("source", "target", "time"), strict=False)]
    constants = Constants()
    constants.add_texts("field_names", names)
    constants.add("field_places", places)
    if log.codes:
        constants.add_texts("no_values", sorted(NO_VALUE))
    # The program lowers only the letters A to Z, so it is given the usual capitals of the others.
    words = sorted({word for code in log.codes for word in code.words if not word.isascii()})
    spellings = {
        form.encode().lower().decode(): word
        for word in words
        for form in (word.upper(), word.title(), word.capitalize())
    }
    has_words = any(not code.holds_numbers for code in log.codes)
    if has_words:
        constants.add_texts("spellings", spellings)
        constants.add_texts("spelled_words", spellings.values())
    separator = (schema.separator or ",").encode()
    main = render(
        "stream_main.c",
        constants=constants,
        codes=[
            (code, first_fields[code.name], len(schema.positions(code.name)) > 1, code.name in schema.mixed_columns)
            for code in log.codes
        ],
        known_field=first_fields.get(log.timing.column or ""),
        has_classes=bool(log.classes),
        has_words=has_words,
        has_outcomes=any(code.name not in attributes for code in log.codes),
        has_numbers=any(code.holds_numbers for code in log.codes),
        has_vectors=bool(schema.vectors),
        needed=3 + sum(len(schema.positions(name)) for name in attributes) * bool(log.classes),
        span=float(np.ptp(log.events.time)),
        date_order=schema.date_order,
        has_dates=log.time_kind == "date",
        has_decimal_comma=schema.decimal == ",",
        separator=separator[0] if len(separator) == 1 else ord(","),
        width=len(schema.header),
        ends_in_list=ends_in_list(schema.header),
        max_cells=len(schema.header) + sum(size for _, size in schema.vectors.values()) + _SPARE_CELLS,
    )
    return {"main.c": main, "csv.h": render("csv.h")}
