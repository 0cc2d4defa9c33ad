"""The routes of classifiers and rerankers, in text-embeddings-inference's formats."""

from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from scipy.special import expit

from bert.serving.inputs import Count, Given, PlainRequest, PredictRequest
from bert.serving.refusal import Refusal
from bert.serving.service import Cutting, Item, Query, Routes, Service
from bert.tasks.classification.metrics import Classification, classifications
from bert.tasks.classification.predictor import Classifier
from bert.tasks.ranking.predictor import Reranker
from bert.tasks.zero_shot.predictor import ZeroShotClassifier


class Verdict(NamedTuple):
    result: Classification
    logits: Any = None  # candidate labels have none


class LabelRequest(PlainRequest):
    raw_scores: bool | None = None


class LabelParameters(msgspec.Struct, forbid_unknown_fields=True):
    top_k: Count | None = None
    function_to_apply: Literal["none"] | None = None
    candidate_labels: list[str] | None = None
    multi_label: bool | None = None


class HubLabelRequest(PredictRequest):
    parameters: LabelParameters = msgspec.field(default_factory=LabelParameters)


class RerankRequest(Cutting):
    query: str
    texts: list[str]
    raw_scores: bool | None = None
    return_text: bool | None = None


class ScoreService(Service[Classifier | Reranker | ZeroShotClassifier]):
    def __init__(self, model: Classifier | Reranker | ZeroShotClassifier) -> None:
        super().__init__(model)
        self.is_zero_shot = isinstance(model, ZeroShotClassifier)
        self.head = head = model.head if isinstance(model, ZeroShotClassifier) else model.task.head
        self.is_multi = head.problem_type == "multi_label"
        self.ranks = len(head.labels) == 1 and model.takes_pairs is not False
        self.cuts = getattr(head.settings, "long_text", None) != "windows"
        # Otherwise the first of the sorted labels is the model's choice.
        self.marks_choice = self.is_multi or bool(getattr(head.settings, "thresholds", None))

    def routes(self) -> Routes:
        ranking: Routes = {"/rerank": self.rerank} if self.ranks else {}
        return ranking | {"/predict": self.predict, "/": self.hub}

    def model_type(self) -> dict[str, Any]:
        labels = {name: index for index, name in enumerate(self.head.labels)}
        names = {str(index): name for name, index in labels.items()}
        return {"reranker" if self.ranks else "classifier": {"id2label": names, "label2id": labels}}

    def run(self, items: list[Item]) -> list[Verdict]:
        if isinstance(self.model, ZeroShotClassifier):
            return list(map(Verdict, super().run(items)))
        scores, logits = self.model.scores_and_logits([item for item, _ in items])
        return list(map(Verdict, classifications(self.head, scores), logits))

    def predict(self, request: LabelRequest) -> Query:
        given, is_raw = Given(request.inputs, self.model, True), self._is_raw(request.raw_scores)

        def respond(verdicts: list[Verdict]) -> Any:
            return given.shaped([self._labels(each, is_raw) for each in verdicts])

        return Query(given.inputs, respond, request)

    def hub(self, request: HubLabelRequest) -> Query:
        """Here a list of strings is several inputs, and even one input gets a list of answers."""
        given, asked = Given(request.inputs, self.model, False), request.parameters
        is_raw, labels = self._is_raw(asked.function_to_apply), asked.candidate_labels
        is_ours = labels is None or set(labels) == set(self.head.labels)
        if not is_ours or asked.multi_label not in (None, self.is_multi):
            raise Refusal("The server's flags set candidate_labels and multi_label, and differ.")

        def respond(verdicts: list[Verdict]) -> Any:
            answers = [self._labels(each, is_raw)[: asked.top_k] for each in verdicts]
            return given.shaped(answers) if labels else answers

        return Query(given.inputs, respond, request)

    def rerank(self, request: RerankRequest) -> Query:
        def respond(verdicts: list[Verdict]) -> list[dict[str, Any]]:
            logits = np.array([each.logits[0] for each in verdicts])
            scores: Any = [each.result.score for each in verdicts]
            if request.raw_scores is not None:
                scores = logits if request.raw_scores else expit(logits)
            return [
                {"index": index, "score": scores[index]}
                | ({"text": request.texts[index]} if request.return_text else {})
                for index in np.argsort(-logits, kind="stable").tolist()
            ]

        return Query([(request.query, text) for text in request.texts], respond, request)

    def _is_raw(self, asked: object) -> bool:
        if asked and self.is_zero_shot:
            raise Refusal("Candidate labels have no raw scores.")
        return bool(asked)

    def _labels(self, verdict: Verdict, is_raw: bool) -> list[dict[str, Any]]:
        """Best first."""
        scores, choice = verdict.result.scores, verdict.result.label
        chosen = choice if isinstance(choice, list) else [choice]
        labels = [
            {"label": name, "score": score}
            | ({"chosen": name in chosen} if self.marks_choice else {})
            for name, score in zip(
                scores, verdict.logits if is_raw else scores.values(), strict=True
            )
        ]
        return sorted(labels, key=lambda each: each["score"], reverse=True)
