"""What `bert.Classifier.load` and `bert predict` use when they are given candidate labels."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from bert.checkpoints.declarations import declares
from bert.checkpoints.head import Head
from bert.checkpoints.start import Start
from bert.errors import UserError, listed, quoted
from bert.inference.inputs import Input
from bert.inference.options import PredictorOptions
from bert.inference.predictor import CHUNK_INPUTS, Predictor
from bert.tasks.classification.metrics import Classification, classifications
from bert.tasks.classification.predictor import Classifier
from bert.tasks.classification.probe import as_words
from bert.tasks.embedding.losses import COSINE_SCALE
from bert.tasks.embedding.network import unit_length
from bert.tasks.embedding.options import EmbedderOptions
from bert.tasks.embedding.predictor import Embedder
from bert.tasks.embedding.settings import own_declaration
from bert.tasks.zero_shot.options import ZeroShotOptions
from bert.text.fitting import Texts
from bert.text.sequences import shortened, special_count

_OWN_SETTINGS = "candidate_labels", "hypothesis_template", "multi_label"


class ZeroShotClassifier(Predictor[Classification]):
    """Chooses among `candidate_labels`, with an NLI model or an embedder."""

    options_class = ZeroShotOptions

    def __init__(self, start: Start, options: ZeroShotOptions) -> None:
        super().__init__(start, options)
        self.labels = options.labels()
        is_multi = options.multi_label or len(self.labels) == 1  # as in transformers' pipeline
        self.head: Head = Head(
            "classifier", self.labels, "multi_label" if is_multi else "single_label"
        )
        self._judge = _judge_for(start, options)(start, options, is_multi)
        self._model = self._judge.model
        self.max_length, self.cuts = self._model.max_length, self._model.cuts
        self.chunk_characters, self.engine = self._judge.chunk_characters, self._model.engine
        self.added_tokens = self._judge.added_tokens

    def run(self, chunk: list[Input]) -> list[Classification]:
        return classifications(self.head, self._judge.scores(chunk))

    def model_files(self) -> dict[str, bytes]:
        raise UserError(
            "A model's files can't hold candidate labels. Load it without them to save it, or "
            "pickle this classifier."
        )

    def kept_parts(self) -> tuple[Head[Any] | None, dict[str, bytes]]:
        return self._model.kept_parts()

    def trained_weights(self) -> dict[str, np.ndarray]:
        return self._model.trained_weights()


def load_zero_shot(
    source: str | os.PathLike[str], settings: dict[str, Any]
) -> ZeroShotClassifier | None:
    """None unless these keywords of `Classifier.load` ask for one."""
    if all(settings.get(name) is None or settings[name] is False for name in _OWN_SETTINGS):
        return None
    labels = settings.get("candidate_labels")
    if isinstance(labels, Iterable) and not isinstance(labels, str):  # they may hold commas
        labels = ",".join('"' + str(label).replace('"', '""') + '"' for label in labels)
    return ZeroShotClassifier.load(source, **settings | {"candidate_labels": labels or ""})


class _Entailment:
    """Asks an NLI model whether the text entails a sentence about each label."""

    def __init__(self, start: Start, options: ZeroShotOptions, is_multi: bool) -> None:
        for name in EmbedderOptions.fields().keys() - PredictorOptions.fields():
            options.refuse(name, "is for embedders, but this is an NLI model.")
        self.model = model = Classifier(start, Classifier.options_class.taken_from(options))
        names, self.is_multi = model.task.head.labels, is_multi
        self.yes = _starting_with(names, "entail")[0]
        self.no = [*_starting_with(names, "contradict"), 0 if self.yes else -1][0]
        template = options.hypothesis_template or "This example is {}."
        sentences = [template.replace("{}", label) for label in options.labels()]
        self.hypotheses = model.tokenizer.encode(sentences)
        self.taken = self.hypotheses.lengths + special_count(model.tokenizer, pair=True)
        if self.taken.max() >= model.max_length:
            raise UserError(
                f"{quoted(sentences[self.taken.argmax()])} leaves no room for a text in "
                f"{model.max_length} tokens. Shorten it, or raise --max_seq_length."
            )
        self.added_tokens = int(self.taken.max()) - special_count(model.tokenizer)
        self.chunk_characters = max(model.chunk_characters // len(sentences), 1)

    def scores(self, chunk: list[Input]) -> np.ndarray:
        step = max(CHUNK_INPUTS // len(self.hypotheses), 1)  # each text makes a pair for each label
        parts = (chunk[first : first + step] for first in range(0, len(chunk), step))
        logits = np.concatenate(list(map(self._logits, parts)))
        yes, no = logits[..., self.yes], logits[..., self.no]
        return expit(yes - no) if self.is_multi else softmax(yes, axis=1)

    def _logits(self, chunk: list[Input]) -> np.ndarray:
        """[texts, labels, the model's classes]. Only the text is cut, never the hypothesis."""
        model, count = self.model, len(self.hypotheses)
        texts = model.texts(chunk, model.prompt).first
        model.cuts.add(texts.lengths + self.taken.max(), "--max_seq_length sets the length.")
        texts = shortened(model.tokenizer, texts, np.minimum(texts.lengths, model.max_length))
        rows, labels = np.divmod(np.arange(len(chunk) * count), count)
        kept = np.minimum(texts.lengths[rows], model.max_length - self.taken[labels])
        premises = shortened(model.tokenizer, texts.take(rows), kept)
        pairs = Texts(model.tokenizer, premises, self.hypotheses.take(labels))
        _, logits = model.task.decode(model.forward(model.task.encode(pairs)))
        return np.reshape(logits, (len(chunk), count, -1))


class _Similarity:
    """Compares the text's vector, as a query, with those of the labels, as documents."""

    def __init__(self, start: Start, options: ZeroShotOptions, is_multi: bool) -> None:
        if is_multi:
            raise UserError(
                "An embedder can only rank labels against each other. Give two or more "
                "--candidate_labels without --multi_label, or choose an NLI model."
            )
        self.model = model = Embedder(start, EmbedderOptions.taken_from(options))
        self.chunk_characters = model.chunk_characters
        declared = own_declaration(start)
        is_given = options.prompt is not None or options.prompt_name
        self.prompt = model.prompt if is_given else declared.query_prompt
        self.added_tokens = len(model.tokenizer.encode([self.prompt]).values)
        template = options.hypothesis_template or "{}"
        names: list[Input] = [template.replace("{}", as_words(name)) for name in options.labels()]
        self.vectors = unit_length(model.vectors(names, declared.document_prompt))

    def scores(self, chunk: list[Input]) -> np.ndarray:
        cosines = unit_length(self.model.vectors(chunk, self.prompt)) @ self.vectors.T
        return softmax(COSINE_SCALE * cosines, axis=1)


def _judge_for(start: Start, options: ZeroShotOptions) -> type[_Entailment | _Similarity]:
    assert start.checkpoint
    if options.pooling:
        return _Similarity
    head = start.named_head("classifier")
    if head and head.labels[1:] and _starting_with(head.labels, "entail"):
        return _Entailment
    start.require_declarations()
    if not head and declares(start.checkpoint.folder):
        return _Similarity
    found = f'has no label "entailment" ({listed(head.labels, 5)})' if head else "is neither"
    raise UserError(
        "--candidate_labels needs an NLI model, such as cross-encoder/nli-deberta-v3-xsmall, or an "
        f"embedder, such as sentence-transformers/all-MiniLM-L6-v2. {start.checkpoint.source} "
        f"{found}. To compare its vectors all the same, add --pooling=mean."
    )


def _starting_with(names: Iterable[str], start: str) -> list[int]:
    return [index for index, name in enumerate(names) if name.lower().startswith(start)]
