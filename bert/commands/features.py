"""`extract_features`: streams lines through the forward loop. Row N always belongs to line N."""

import itertools
import json
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from bert.checkpoints.declarations import declares
from bert.checkpoints.head import Head
from bert.checkpoints.layout import check_not_in_model
from bert.checkpoints.start import Start, find_start
from bert.commands.options import FeatureOptions
from bert.commands.output import check_output, is_array, with_progress, writer
from bert.errors import UserError, counted
from bert.files.lines import count_checked_lines, read_lines
from bert.inference.inputs import Input
from bert.inference.predictor import Predictor
from bert.inference.reader import input_path, split_pair
from bert.tasks.embedding.network import (
    Features,
    VectorSettings,
    parse_layers,
    unit_length,
    word_vectors,
)
from bert.tasks.embedding.predictor import Embedder
from bert.tasks.embedding.settings import require_encoder
from bert.text.words import Words, split_words

logger = logging.getLogger(__name__)

ORIGINAL_LENGTH, ORIGINAL_LAYER_COUNT = 128, 4
_VALUES_AT_ONCE = 1 << 27  # if every character were a token


def extract_features(options: FeatureOptions) -> None:
    pools = _pools(options)
    source = input_path(options.input_file)
    check_output(options.output_file, [source, options.vocab_file, options.bert_config_file])
    check_not_in_model(options.output_file)
    total = count_checked_lines(source, options.encoding)
    start = find_start(options)
    model = Embedder(start, options) if pools else _States(start, options)
    width = model.width if isinstance(model, Embedder) else None
    count = 0
    with writer(options.output_file, width) as write:
        lines = read_lines(source, options.encoding)
        # Words' offsets count from the line's start. The original strips its lines.
        inputs = map(split_pair, lines if options.word_pooling else map(str.strip, lines))
        for chunk in with_progress(model.chunks(inputs), total, options.output_file):
            if not count:
                model.warn_if_many_unknown(chunk, options.input_file)
            results: Any = model.run(chunk)
            fields = map(vars, results) if pools else ({"features": list(f)} for f in results)
            write({"linex_index": number, **each} for number, each in enumerate(fields, count))
            count += len(chunk)
    model.cuts.report(options.input_file)
    logger.info(f"Wrote {counted(count, 'line')} to {options.output_file}.")


def _pools(options: FeatureOptions) -> bool:
    pools = bool(options.pooling) or is_array(options.output_file)
    if pools and options.word_pooling:
        raise UserError(
            "--word_pooling gives a line several vectors, but --pooling and a .npy file have one."
        )
    if not pools and (options.prompt or options.prompt_name):
        raise UserError("A prompt is for pooled vectors. Add --pooling.")
    if not pools:
        options.refuse("dimensions", "is for pooled vectors. Add --pooling.")
    return pools


class _States(Predictor[Iterator[object]]):
    """The original's `features`: of tokens, or of words with their offsets."""

    network, takes_pairs = Features, None
    task: Features

    def __init__(self, start: Start, options: FeatureOptions) -> None:
        super().__init__(start, options)
        require_encoder(start)
        count = start.config.num_hidden_layers
        last = [-index for index in range(1, min(count, ORIGINAL_LAYER_COUNT) + 1)]
        self.layers = parse_layers(options.layers, count) if options.layers else last
        self.word_pooling, self.normalize = options.word_pooling, options.normalize
        self.chunk_characters = _VALUES_AT_ONCE // (len(self.layers) * start.config.hidden_size)
        head = Head("features", settings=VectorSettings(layers=tuple(self.layers)))
        self.task = self.build(Features, head, ORIGINAL_LENGTH)
        if start.checkpoint and declares(start.checkpoint.folder):
            logger.info("For this model's sentence vectors, add --pooling=auto or write to .npy.")

    def problem(self, item: Input) -> str | None:
        is_refused = self.word_pooling and not isinstance(item, str)
        return "is a pair, but --word_pooling takes single texts." if is_refused else None

    def run(self, chunk: list[Input]) -> list[Iterator[object]]:
        if self.word_pooling:
            sentences, offsets = zip(*map(split_words, chunk), strict=True)
            words = Words.encode(self.tokenizer, sentences)
            states = word_vectors(self.task, self.forward, words, self.word_pooling)
            return list(map(self._features, sentences, states, offsets))
        texts = self.texts(chunk)
        self.cuts.add(texts.lengths, "Raise --max_seq_length.")
        examples = self.task.encode(texts.cut(self.max_length))
        tokens = map(self.tokenizer.tokens, examples.ids)
        return list(map(self._features, tokens, self.forward(examples)["states"]))

    def _features(self, tokens: list[str], states: np.ndarray, offsets: Any = ()) -> Iterator[Any]:
        states = states.reshape(len(tokens), len(self.layers), self.start.config.hidden_size)
        states = (unit_length(states) if self.normalize else states).round(6)
        for token, vectors, span in itertools.zip_longest(tokens, states, offsets):
            layers = [{"index": i, "values": v} for i, v in zip(self.layers, vectors, strict=True)]
            place = {"start": span[0], "end": span[1]} if span else {}
            yield {"token": orjson.Fragment(json.dumps(token)), **place, "layers": layers}  # ASCII
