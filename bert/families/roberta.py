"""RoBERTa and XLM-RoBERTa: BERT's encoder, with positions that start after the padding id."""

import dataclasses

from bert.families.bert import BERT, ENCODER_TENSORS
from bert.families.family import HEAD_TENSORS, Family

MASKED_LM_TENSORS = {
    "masked_lm/dense/": "lm_head.dense.",
    "masked_lm/norm/": "lm_head.layer_norm.",
    "masked_lm/bias": "lm_head.bias",
}
_CLASSIFIER_TENSORS = {"pooler/dense/": "classifier.dense.", "classifier/": "classifier.out_proj."}

ROBERTA = Family(
    "roberta",
    "Roberta",
    BERT.defaults | {"vocab_size": 50265},
    read_extra=lambda keys, fields: {"position_offset": keys.get("pad_token_id", 1) + 1},
    write_extra=lambda keys, fields: {"pad_token_id": fields["position_offset"] - 1},
    base="roberta",
    tensors=ENCODER_TENSORS | MASKED_LM_TENSORS,
    head_tensors=HEAD_TENSORS | {"classifier": _CLASSIFIER_TENSORS},
    dropout_before_pooler=True,
    onnx_segments=False,
)
XLM_ROBERTA = dataclasses.replace(
    ROBERTA, model_type="xlm-roberta", class_name="XLMRoberta", defaults=BERT.defaults
)
