"""Which predictor a model calls for."""

from typing import Any

from bert import tasks
from bert.checkpoints.declarations import declares
from bert.checkpoints.options import ModelOptions
from bert.checkpoints.start import Start
from bert.commands.options import PREDICTOR_FLAGS
from bert.errors import UserError, quoted
from bert.inference.predictor import Predictor
from bert.tasks.embedding.options import EmbedderOptions
from bert.tasks.zero_shot.predictor import ZeroShotClassifier


def choose_predictor(start: Start, flags: ModelOptions) -> tuple[type[Predictor[Any]], Any]:
    """The predictor, and its options."""
    has_labels = vars(flags).get("candidate_labels")
    chosen = ZeroShotClassifier if has_labels else _for_head(start, flags)
    for name in PREDICTOR_FLAGS.fields().keys() - chosen.options_class.fields():
        hint = " For vectors, add --pooling." * (name in EmbedderOptions.fields())
        subject = "with --candidate_labels" if has_labels else f"on a bert.{chosen.__name__}"
        flags.refuse(name, f"has no effect {subject}.{hint}")
    return chosen, chosen.options_class.taken_from(flags)


def _for_head(start: Start, flags: ModelOptions) -> Any:
    """The one for the head, unless there is none or vectors are asked for."""
    assert start.checkpoint
    head = start.checkpoint.head
    is_leftover = head and head.kind == "pretraining" and declares(start.checkpoint.folder)
    kind = "features" if vars(flags)["pooling"] or not head or is_leftover else head.kind
    kind = "reranker" if vars(flags).get("relevant_label") else kind
    if kind not in tasks.BY_KIND:
        raise UserError(
            f"{start.checkpoint.source} was trained for {quoted(kind)}, which has no predictor. "
            "Use its own command with --do_predict, or add --pooling for vectors."
        )
    return tasks.BY_KIND[kind].load()
