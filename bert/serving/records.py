"""The routes of every other head: `bert predict`'s records, and the hub's format if it has one."""

from typing import Any, ClassVar, Literal

import msgspec

from bert.inference.inputs import Input
from bert.serving.inputs import Count, Given, PlainRequest, PredictRequest
from bert.serving.refusal import Refusal
from bert.serving.service import Query, Routes, Service
from bert.tasks.answering.predictor import Answer
from bert.tasks.masked_lm.predictor import Filling, Mask
from bert.tasks.tagging.network import Tagging
from bert.tasks.translation.search import Translated


class RecordParameters(msgspec.Struct, forbid_unknown_fields=True):
    top_k: Count | None = None
    aggregation_strategy: Literal["simple", "first"] | None = None  # entities are always whole


class HubRecordRequest(PredictRequest):
    parameters: RecordParameters = msgspec.field(default_factory=RecordParameters)


class RecordService(Service[Any]):
    kind: ClassVar[str] = "other"
    cuts = False

    def routes(self) -> Routes:
        return {"/predict": self.predict, "/": self.hub}

    def model_type(self) -> dict[str, Any]:
        return {self.kind: {}}

    def predict(self, request: PlainRequest) -> Query:
        return self._query(request, lambda row, result: row.record(result))

    def hub(self, request: HubRecordRequest) -> Query:
        top_k, most = request.parameters.top_k, vars(self.model.options).get("top_k", 1)
        if (top_k or 0) > most:
            raise Refusal(f"top_k: this server lists at most {most}. Its --top_k sets that.")
        return self._query(request, lambda row, result: self.for_hub(row.input, result, top_k))

    def for_hub(self, item: Any, result: Any, top_k: int | None) -> Any:
        return result

    def _query(self, request: PredictRequest, answer: Any) -> Query:
        given = Given(request.inputs, self.model, bool(self.model.takes_pairs))
        return Query(given.inputs, lambda found: given.shaped(list(map(answer, given.rows, found))))


class TagService(RecordService):
    kind = "tagger"

    def for_hub(self, item: Input, result: Tagging, top_k: int | None) -> Any:
        return [
            {
                "entity_group": e.type,
                "word": e.text,
                "score": e.score,
                "start": e.start,
                "end": e.end,
            }
            for e in result.entities
        ]


class AnswerService(RecordService):
    kind = "question_answerer"

    def for_hub(self, item: Input, result: Answer, top_k: int | None) -> Any:
        if top_k and top_k > 1:
            return result.candidates[:top_k]
        return {name: getattr(result, name) for name in ("answer", "score", "start", "end")}


class MaskService(RecordService):
    kind = "mask_filler"

    def sample(self, words: int) -> Input:
        return " ".join(["[MASK]", *"a" * (words - 1)][:words])

    def for_hub(self, item: str, result: Filling, top_k: int | None) -> Any:
        def guesses(mask: Mask) -> list[dict[str, Any]]:
            best = mask.candidates[:top_k]
            return [{"token": e.id, "token_str": e.word, "score": e.score} for e in best]

        if len(result.masks) != 1:  # a copy of the text for each guess at each could fill memory
            return list(map(guesses, result.masks))
        (mask,) = result.masks
        before, after = item[: mask.start], item[mask.end :]
        return [each | {"sequence": before + each["token_str"] + after} for each in guesses(mask)]


class TranslationService(RecordService):
    kind = "translator"

    def for_hub(self, item: Input, result: Translated, top_k: int | None) -> Any:
        return [{"translation_text": result.translation}]
