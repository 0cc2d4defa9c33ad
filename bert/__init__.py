"""Pretrain, fine-tune and use BERT-style encoders. Names load on first use: TensorFlow is slow."""

import importlib
from typing import TYPE_CHECKING, Any

from bert.tasks import TASKS

if TYPE_CHECKING:
    from bert import estimators as estimators
    from bert import nn as nn
    from bert.commands.process import tune_process as tune_process
    from bert.config import BertConfig as BertConfig
    from bert.encoder_decoder import EncoderDecoder as EncoderDecoder
    from bert.errors import UserError as UserError
    from bert.modeling import BertModel as BertModel
    from bert.report.attention import plot_attention as plot_attention
    from bert.tasks.answering.predictor import QuestionAnswerer as QuestionAnswerer
    from bert.tasks.classification.predictor import Classifier as Classifier
    from bert.tasks.embedding.predictor import Embedder as Embedder
    from bert.tasks.masked_lm.predictor import MaskFiller as MaskFiller
    from bert.tasks.ranking.predictor import Reranker as Reranker
    from bert.tasks.tagging.predictor import Tagger as Tagger
    from bert.tasks.translation.predictor import Translator as Translator

_HOMES = {
    "BertConfig": "config",
    "BertModel": "modeling",
    "EncoderDecoder": "encoder_decoder",
    "UserError": "errors",
    "tune_process": "commands.process",
    "plot_attention": "report.attention",
    **{task.class_name: f"tasks.{task.folder}.predictor" for task in TASKS},
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("nn", "estimators"):
        return importlib.import_module(f"bert.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'bert' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bert.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
