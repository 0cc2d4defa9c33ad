"""`predict`: streams a file or a pipe through the predictor that the model calls for."""

import logging
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from bert.ahead import chunked
from bert.checkpoints.layout import check_not_in_model
from bert.checkpoints.start import find_start
from bert.commands.choice import choose_predictor
from bert.commands.options import PredictOptions
from bert.commands.output import STANDARD_OUTPUT, check_output, count_rows, with_progress, writer
from bert.errors import counted, listed
from bert.files import storage
from bert.inference.inputs import size_of
from bert.inference.predictor import CHUNK_INPUTS, Predictor
from bert.inference.reader import InputRow, Reader, input_path
from bert.tables.columns import ColumnOptions
from bert.tasks.embedding.predictor import Embedder

logger = logging.getLogger(__name__)


def predict(options: PredictOptions) -> None:
    source, output = input_path(options.input_file), options.output_file
    check_output(output, [source, options.vocab_file, options.bert_config_file])
    check_not_in_model(output)
    if not storage.is_stream(source):
        storage.open_binary(source).close()
    start = find_start(options)
    chosen, settings = choose_predictor(start, options)
    model = chosen(start, settings)
    task = f"as a bert.{type(model).__name__}"
    if labels := options.labels():
        task = f"with {counted(len(labels), 'candidate label')} ({listed(labels, 5)})"
    logger.info(f"Predicting {task}, on up to {model.max_length} tokens.")
    rows = open_input(options, model)
    total = None if rows.is_stream else count_rows(output, (row.fields for row in rows))
    chunks = (
        chunk
        for part in (_as_they_come(rows) if rows.is_stream else [rows])
        for chunk in chunked(part, _size, model.chunk_characters, CHUNK_INPUTS)
    )
    count = 0
    with writer(output, model.width if isinstance(model, Embedder) else None) as write:
        for chunk in with_progress(chunks, total, output):
            inputs = [row.input for row in chunk]
            if not count:
                model.warn_if_many_unknown(inputs, source)
            write(map(InputRow.record, chunk, model.run(inputs)))
            count += len(chunk)
    model.cuts.report(source)
    target = "standard output" if output in STANDARD_OUTPUT else output
    logger.info(f"Wrote {counted(count, 'row')} to {target}.")


def open_input(options: PredictOptions, model: Predictor[Any]) -> Reader:
    columns = ColumnOptions(
        encoding=options.encoding,
        text_column=options.text_column,
        text_pair_column=options.text_pair_column,
        header=options.header,
    )
    finds_pairs = not isinstance(model, Embedder)  # one vector for two texts is rarely meant
    return Reader(input_path(options.input_file), model, columns, options.input_format, finds_pairs)


def _size(row: InputRow) -> int:
    return size_of(row.input)


def _as_they_come(rows: Iterable[InputRow]) -> Iterator[list[InputRow]]:
    """The rows that have arrived: many from a quick writer, and one from a writer who waits."""
    arrived: queue.Queue[InputRow | BaseException | None] = queue.Queue(CHUNK_INPUTS)

    def read() -> None:
        try:
            for row in rows:
                arrived.put(row)
            arrived.put(None)
        except BaseException as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        items = [arrived.get(), *(arrived.get() for _ in range(arrived.qsize()))]
        yield [item for item in items if isinstance(item, InputRow)]
        if isinstance(items[-1], BaseException):
            raise items[-1]
        if items[-1] is None:
            return
