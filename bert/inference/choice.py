"""Which predictor a model calls for."""

import dataclasses
from typing import Any

from bert.checkpoints.declarations import declares
from bert.errors import UserError
from bert.inference.classifier import Classifier
from bert.inference.embedder import Embedder
from bert.inference.mask_filler import MaskFiller
from bert.inference.predictor import Predictor
from bert.inference.question_answerer import QuestionAnswerer
from bert.inference.tagger import Tagger
from bert.inference.translator import Translator
from bert.training.options import ModelOptions
from bert.training.start import Start

PREDICTORS: dict[str, type[Predictor[Any]]] = {  # by the kind of head
    each.kind: each
    for each in (Classifier, Tagger, QuestionAnswerer, MaskFiller, Embedder, Translator)
}


def choose_predictor(start: Start, flags: ModelOptions) -> tuple[type[Predictor[Any]], Any]:
    """The one for the head, unless there is none or vectors are asked for, and its options."""
    assert start.checkpoint
    head, given = start.checkpoint.head, vars(flags)
    is_leftover = head and head.kind == "pretraining" and declares(start.checkpoint.folder)
    chosen = Embedder if given["pooling"] or not head or is_leftover else PREDICTORS[head.kind]
    own = _defaults(chosen.options_class)
    for other in PREDICTORS.values():
        for name, default in _defaults(other.options_class).items():
            if name not in own and given.get(name, default) != default:
                hint = " For vectors, add --pooling." if other is Embedder else ""
                raise UserError(f"--{name} has no effect on a bert.{chosen.__name__}.{hint}")
    return chosen, chosen.options_class(**{name: given[name] for name in own if name in given})


def _defaults(options_class: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(options_class)}
