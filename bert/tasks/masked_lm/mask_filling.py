"""The pretraining task put to use: the likeliest words at each mask."""

from typing import Any

import tensorflow as tf

from bert.batch import Batch, Examples, Labels
from bert.nn.layers import Affine
from bert.tasks.masked_lm.network import MaskedLM, PretrainingSettings
from bert.text.words import Words


class FillingSettings(PretrainingSettings, frozen=True):
    top_k: int = 0


class MaskFilling(MaskedLM):
    settings_class = FillingSettings

    def encode(self, masks: Words) -> Examples:
        sequences, positions = masks.in_windows(self.head.settings.max_seq_length)
        return Examples(sequences.ids, sequences.segments, {"masked_lm": Labels.at(positions)})

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, Any]:
        return {"masked_lm": self._likeliest(logits["masked_lm"])}

    def serve(self, input_ids: Any, input_mask: Any, token_type_ids: Any) -> dict[str, tf.Tensor]:
        encoded = self.model(input_ids, input_mask, token_type_ids)
        is_mask = tf.cast(input_mask, tf.bool) & (
            input_ids == self.start.tokenizer.require_mask_id()
        )
        logits = self.token_logits("masked_lm", tf.boolean_mask(encoded.sequence_output, is_mask))
        return self.encoder_outputs(encoded) | self._likeliest(logits)

    def serve_onnx(self, *inputs: Any) -> dict[str, tf.Tensor]:
        return {"logits": self.padded_logits("masked_lm", *inputs)}

    def _likeliest(self, logits: Affine) -> dict[str, tf.Tensor]:
        """Each [masks, top_k]. The word table may have spare rows beyond the tokenizer's."""
        scores = tf.nn.softmax(logits.sum())[:, : self.start.tokenizer.size]
        scores, ids = tf.math.top_k(scores, self.head.settings.top_k)
        return {"mask_ids": ids, "mask_scores": scores}
