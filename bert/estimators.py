"""Estimators for scikit-learn's pipelines, searches and cross-validation."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted

from bert.errors import UserError
from bert.files.frames import Frame
from bert.tasks.classification.predictor import Classifier
from bert.tasks.embedding.predictor import Embedder


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Fine-tunes a classifier. `X` is texts, or two columns of them; `y` has a class for each row,
    or a column of 0 and 1 for each label. After `fit`, `model_` is the `bert.Classifier`.

    Args:
        init_checkpoint: The model to start from: a hub id, a folder or a Google checkpoint.
        num_train_epochs: This and the next four are flags of `run_classifier`. By default, they
            suit the model and the data.
        learning_rate: The peak rate.
        train_batch_size: Examples in a step.
        max_seq_length: The most tokens that the model reads.
        class_weights: `"balanced"`, or a dict of weights by class.
        random_seed: Seeds the new weights, dropout and the order of the rows.
        flags: Any other flags, as a dict.
    """

    def __init__(
        self,
        init_checkpoint: Any = None,
        *,
        num_train_epochs: float | None = None,
        learning_rate: float | None = None,
        train_batch_size: int | None = None,
        max_seq_length: int | None = None,
        class_weights: str | dict[Any, float] | None = None,
        random_seed: int | None = None,
        flags: dict[str, Any] | None = None,
    ) -> None:
        self.init_checkpoint, self.flags = init_checkpoint, flags
        self.num_train_epochs, self.learning_rate = num_train_epochs, learning_rate
        self.train_batch_size, self.max_seq_length = train_batch_size, max_seq_length
        self.class_weights, self.random_seed = class_weights, random_seed

    def fit(self, X: Any, y: Any) -> Self:
        """Trains a new model on these rows."""
        check_classification_targets(y)
        texts, y = _texts(X), np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        if len(texts) != len(y):
            raise UserError(f"X has {len(texts):,} rows, but y has {len(y):,}.")
        self.is_multi_label_ = type_of_target(y) == "multilabel-indicator"
        # The model learns each class under its index, so that no two classes are read as one.
        if self.is_multi_label_:
            self.classes_, labels = np.arange(y.shape[1]), [np.flatnonzero(row) for row in y]
        else:
            self.classes_, indices = np.unique(y.reshape(len(y)), return_inverse=True)
            labels = list(indices[:, None])
        names = [[_name(index) for index in row] for row in labels]
        rows = [
            {
                **dict(zip(("text", "text_pair"), text, strict=False)),
                "label": own if self.is_multi_label_ else own[0],
            }
            for text, own in zip(texts, names, strict=True)
        ]
        flags = self.get_params() | (self.flags or {})
        del flags["flags"]
        if isinstance(self.class_weights, dict):
            for unknown in self.class_weights.keys() - self.classes_.tolist():
                raise UserError(f"class_weights has the key {unknown!r}, which is no class of y.")
            weights = (self.class_weights.get(each, 1) for each in self.classes_.tolist())
            flags["class_weights"] = {_name(i): weight for i, weight in enumerate(weights)}
        if "eval_data" in flags:
            raise UserError("TextClassifier holds out rows itself. For eval_data, use Classifier.")
        if "teacher" in flags:
            raise UserError("TextClassifier numbers its classes. For a teacher, use Classifier.")
        problem_type = "multi_label" if self.is_multi_label_ else "single_label"
        called = (
            {"label": list(map(str, self.classes_))} if self.classes_.dtype.kind in "UO" else {}
        )
        self.model_ = Classifier.train(Frame("X", rows, called), problem_type=problem_type, **flags)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, classes], in the order of `classes_`."""
        check_is_fitted(self)
        names = [_name(index) for index in range(len(self.classes_))]
        results = self.model_.stream(_inputs(X))
        scores = [[result.scores.get(name, 0.0) for name in names] for result in results]
        return np.reshape(scores, (-1, len(names)))

    def predict(self, X: Any) -> np.ndarray:
        """In the form of `y`."""
        check_is_fitted(self)
        indices = {_name(index): index for index in range(len(self.classes_))}
        labels = [result.label for result in self.model_.stream(_inputs(X))]  # by its thresholds
        if not self.is_multi_label_:
            return self.classes_[[indices[label] for label in labels]]
        flags = [[name in own for name in indices] for own in labels]
        return np.array(flags, int).reshape(-1, len(indices))


class TextEmbedder(TransformerMixin, BaseEstimator):
    """Turns texts into vectors. It learns nothing, so `transform` needs no `fit` before it.

    Args:
        init_checkpoint: The model: a hub id, a folder or a Google checkpoint.
        pooling: This and the next three are settings of `bert.Embedder`. By default, as the model
            declares.
        normalize: Whether vectors have length 1.
        max_seq_length: The most tokens that the model reads.
        prompt_name: One of the prompts that the model declares.
        flags: Any other settings, as a dict.
    """

    def __init__(
        self,
        init_checkpoint: Any = None,
        *,
        pooling: str | None = None,
        normalize: bool | None = None,
        max_seq_length: int | None = None,
        prompt_name: str | None = None,
        flags: dict[str, Any] | None = None,
    ) -> None:
        self.init_checkpoint, self.flags = init_checkpoint, flags
        self.pooling, self.normalize = pooling, normalize
        self.max_seq_length, self.prompt_name = max_seq_length, prompt_name

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Loads the model."""
        settings = self.get_params() | (self.flags or {})
        del settings["flags"]
        self.model_ = Embedder.load(settings.pop("init_checkpoint"), **settings)
        return self

    def set_params(self, **params: Any) -> Self:
        self.__dict__.pop("model_", None)  # it was loaded with the old ones
        return super().set_params(**params)

    def transform(self, X: Any) -> np.ndarray:
        """Float32 [rows, width]."""
        return (self if hasattr(self, "model_") else self.fit()).model_.embed(_inputs(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"textembedder{index}" for index in range(self.model_.width)], object)


def _name(index: int | np.integer) -> str:
    return f"class_{index}"


def _texts(X: Any) -> np.ndarray:
    """[rows, 1], or [rows, 2] for pairs."""
    texts = np.asarray(X, object)
    if texts.ndim not in (1, 2) or texts.shape[1:] not in ((), (1,), (2,)):
        raise UserError(f"X has the shape {texts.shape}. Give texts, or two columns of them.")
    return texts[:, None] if texts.ndim == 1 else texts


def _inputs(X: Any) -> list[Any]:
    return [tuple(row) if len(row) == 2 else row[0] for row in _texts(X).tolist()]
