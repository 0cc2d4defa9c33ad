"""The original's pretraining records, as examples for the masked-LM task."""

import dataclasses

import numpy as np

from bert.batch import Examples, Labels
from bert.config import BertConfig
from bert.corpus.records import Records
from bert.errors import UserError
from bert.ragged import Ragged
from bert.tasks.groups import first_tokens


@dataclasses.dataclass(frozen=True)
class RecordData:
    records: Records
    config: BertConfig

    def __len__(self) -> int:
        return len(self.records)

    @property
    def fingerprint(self) -> str:
        return self.records.fingerprint

    @property
    def mean_length(self) -> float:
        return self.records.max_seq_length

    def draw(self, indices: np.ndarray, keys: np.ndarray) -> Examples:
        features = self.records.take(indices)
        real, masked = features.input_mask > 0, features.masked_lm_weights > 0
        ids = Ragged.from_lengths(features.input_ids[real], real.sum(axis=1))
        segments = features.segment_ids[real]
        words, weights = features.masked_lm_ids[masked], features.masked_lm_weights[masked]
        self._check(np.concatenate([ids.values, words]), "vocab_size", self.config.vocab_size)
        self._check(segments, "type_vocab_size", self.config.type_vocab_size or 2)
        positions = Ragged.from_lengths(features.masked_lm_positions[masked], masked.sum(axis=1))
        is_outside = positions.values >= ids.lengths[positions.row_of_value]
        if is_outside.any() or features.next_sentence_labels.max(initial=0) > 1:
            raise UserError(  # once packed, such a position would point into another record
                f"{self.records.paths[0]}: a record has a masked position past its last token, or "
                "a next-sentence label that is neither 0 nor 1. Make the records again."
            )
        targets = {
            "masked_lm": Labels.at(positions, words, weights),
            "next_sentence": first_tokens(features.next_sentence_labels[:, 0]),
        }
        return Examples(ids, ids.with_values(segments), targets)

    def _check(self, ids: np.ndarray, setting: str, limit: int) -> None:
        if ids.max(initial=0) >= limit:
            raise UserError(
                f"{self.records.paths[0]}: the records hold the id {ids.max()}, but the model's "
                f"{setting} is {limit}. Use the vocabulary and config that they were made for."
            )
