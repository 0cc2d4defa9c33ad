"""Which predictor a model calls for."""

from typing import Any

from bert.checkpoints.declarations import declares
from bert.checkpoints.start import Start
from bert.errors import UserError, quoted
from bert.inference.predictor import Predictor
from bert.tasks.answering.predictor import QuestionAnswerer
from bert.tasks.classification.predictor import Classifier
from bert.tasks.embedding.predictor import Embedder
from bert.tasks.masked_lm.predictor import MaskFiller
from bert.tasks.options import ModelOptions
from bert.tasks.tagging.predictor import Tagger
from bert.tasks.translation.predictor import Translator

PREDICTORS: dict[str, type[Predictor[Any]]] = {  # by the kind of head
    each.kind: each
    for each in (Classifier, Tagger, QuestionAnswerer, MaskFiller, Embedder, Translator)
}


def choose_predictor(start: Start, flags: ModelOptions) -> tuple[type[Predictor[Any]], Any]:
    """The one for the head, unless there is none or vectors are asked for, and its options."""
    assert start.checkpoint
    head, given = start.checkpoint.head, vars(flags)
    is_leftover = head and head.kind == "pretraining" and declares(start.checkpoint.folder)
    kind = Embedder.kind if given["pooling"] or not head or is_leftover else head.kind
    if kind not in PREDICTORS:
        raise UserError(
            f"{start.checkpoint.source} was trained for {quoted(kind)}, which has no predictor. "
            "Use its own command with --do_predict, or add --pooling for vectors."
        )
    chosen = PREDICTORS[kind]
    own = chosen.options_class.fields()
    for other in PREDICTORS.values():
        foreign = " ".join(name for name in other.options_class.fields() if name not in own)
        hint = " For vectors, add --pooling." if other is Embedder else ""
        flags.refuse(foreign, f"has no effect on a bert.{chosen.__name__}.{hint}")
    return chosen, chosen.options_class(**{name: given[name] for name in own if name in given})
