"""`extract_features`: streams lines through the forward loop, into the original's JSON format."""

import itertools
import json
import logging
import re
from collections.abc import Iterator

import numpy as np
import orjson
from tqdm import tqdm

from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.files import storage
from bert.files.lines import read_lines
from bert.jobs.options import FeatureOptions
from bert.tasks.features import Features
from bert.text.fitting import Texts, report_cut
from bert.text.tokenizer import warn_if_many_unknown
from bert.training.devices import find_device
from bert.training.engine import choose_engine
from bert.training.forward import Forward
from bert.training.start import find_start

logger = logging.getLogger(__name__)

ORIGINAL_LENGTH, ORIGINAL_LAYER_COUNT = 128, 4
_PAIR = re.compile(r"(.*)\s\|\|\|\s(.*)", re.DOTALL)
_VALUES_AT_ONCE = 1 << 27  # if every line had the greatest length


def extract_features(options: FeatureOptions) -> None:
    device = find_device(options, training=False)
    inputs = options.input_file, options.vocab_file, options.bert_config_file
    storage.check_output(options.output_file, filter(None, inputs))
    total = None
    if not storage.is_stream(options.input_file):  # so that a bad line shows before the long work
        total = sum(1 for _ in read_lines(options.input_file, options.encoding))
    start = find_start(options)
    tokenizer, config = start.tokenizer, start.config
    length = start.max_length(options.max_seq_length, ORIGINAL_LENGTH)
    layers = _layers(options.layers, config.num_hidden_layers)
    task = start.build(Features, Head("features", settings={"layers": layers}))
    engine = choose_engine(device, options.precision, length, training=False)
    forward = Forward(task, engine, options.batch_size)

    lines = read_lines(options.input_file, options.encoding)
    at_once = max(_VALUES_AT_ONCE // (length * len(layers) * config.hidden_size), 1)
    lengths, numbers = [np.zeros(0, np.int32)], itertools.count()
    with (
        storage.atomic_writer(options.output_file) as file,
        tqdm(total=total, unit="line", disable=None, leave=False) as bar,
    ):
        while chunk := list(itertools.islice(lines, at_once)):
            texts = Texts.encode(tokenizer, *zip(*map(_split_pair, chunk), strict=True))
            if len(lengths) == 1:
                warn_if_many_unknown(tokenizer, texts.first, options.input_file)
            lengths.append(texts.lengths.astype(np.int32))
            examples = task.encode(texts.cut(length))
            for ids, states in zip(examples.ids, forward(examples)["states"], strict=True):
                features = list(_features(tokenizer.tokens(ids), layers, states))
                record = {"linex_index": next(numbers), "features": features}
                file.write(orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY) + b"\n")
            bar.update(len(chunk))
    report_cut(options.input_file, np.concatenate(lengths), length, "Raise --max_seq_length.")
    logger.info(f"Wrote {next(numbers):,} lines to {options.output_file}.")


def _layers(flag: str | None, count: int) -> list[int]:
    if flag is None:
        return [-index for index in range(1, min(count, ORIGINAL_LAYER_COUNT) + 1)]
    known = {str(index): index for index in range(-count, count)}
    for name in (names := [name.strip() for name in flag.split(",")]):
        if name not in known:
            raise UserError(
                f'--layers: there is no layer "{name}". This model has {count}: from 0 to '
                f"{count - 1}, or from -1 to -{count} counting from the last."
            )
    return [known[name] for name in names]


def _split_pair(line: str) -> tuple[str, str]:
    pair = _PAIR.fullmatch(line.strip())
    return (pair[1], pair[2]) if pair else (line.strip(), "")


def _features(tokens: list[str], layers: list[int], states: np.ndarray) -> Iterator[object]:
    for token, vectors in zip(tokens, states.round(6), strict=True):
        values = [{"index": i, "values": vector} for i, vector in zip(layers, vectors, strict=True)]
        yield {"token": orjson.Fragment(json.dumps(token)), "layers": values}  # escaped to ASCII
