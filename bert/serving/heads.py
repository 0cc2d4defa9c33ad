"""Which service a predictor gets. That of a new task answers with its records."""

from typing import Any

from bert.checkpoints.start import Start
from bert.serving import records
from bert.serving.options import ServerOptions
from bert.serving.scores import ScoreService
from bert.serving.service import Service
from bert.serving.token_ids import TokenTable
from bert.serving.vectors import VectorService

_BY_PREDICTOR: dict[str, Any] = {
    "Classifier": ScoreService,
    "ZeroShotClassifier": ScoreService,
    "Reranker": ScoreService,
    "Tagger": records.TagService,
    "QuestionAnswerer": records.AnswerService,
    "MaskFiller": records.MaskService,
    "Translator": records.TranslationService,
}


def load_service(
    start: Start, predictor: type, settings: Any, flags: ServerOptions
) -> Service[Any]:
    if predictor.__name__ == "Embedder":
        return VectorService(start, settings, TokenTable(flags.tiktoken_file))
    flags.refuse("tiktoken_file", f"has no effect on a bert.{predictor.__name__}.")
    return _BY_PREDICTOR.get(predictor.__name__, records.RecordService)(predictor(start, settings))
