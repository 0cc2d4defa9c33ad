"""Hugging Face's `config.json`, to and from a `BertConfig` and a `Head`.

A setting that would change what the model computes is either mapped or refused, never ignored.
"""

import dataclasses
import json
import logging
from typing import Any

from bert.checkpoints.declarations import activation_config, is_pooled
from bert.checkpoints.head import Head
from bert.config import HEAD_DROPOUTS, BertConfig
from bert.errors import UserError
from bert.families import FAMILIES
from bert.families.family import ACTIVATION_NAMES, TOKEN_IDS, require
from bert.files.json_files import expecting, read_settings

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # adds pooled classifiers and thresholds. Other models are written as 1
_OURS = "bert_toolkit"  # the key that holds what transformers has no key for
_OWN_TYPE = "bert_toolkit_"  # before a model_type, so that transformers refuses the model

_MUST_BE_OFF = (
    *("is_decoder", "add_cross_attention", "pruned_heads", "quantization_config", "auto_map"),
    *("attention_bias", "mlp_bias", "norm_bias", "rope_scaling"),
)
_CLASSES = {
    "pretraining": "ForMaskedLM",
    "classifier": "ForSequenceClassification",
    "tagger": "ForTokenClassification",
    "span": "ForQuestionAnswering",
    "translation": "ForTranslation",
}
_PROBLEM_TYPES = {
    "single_label": "single_label_classification",
    "multi_label": "multi_label_classification",
    "regression": "regression",
}


def read_config(path: str) -> tuple[BertConfig, Head | None]:
    """The model, and the head that the file declares, whether or not its weights exist."""
    values = read_settings(path)
    try:
        with expecting("It is not a valid Hugging Face config", "Save the model again."):
            ours = values.get(_OURS, {})
            if (version := ours.get("format_version", 0)) > FORMAT_VERSION:
                raise UserError(
                    f"It has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade bert-toolkit."
                )
            return _config(values, ours.get("config", {})), _head(values, ours)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def config_json(config: BertConfig, head: Head | None, outputs: int, next_sentence: bool) -> bytes:
    """`outputs` is the width of a classifier or tagger, and 0 for other heads."""
    values = _hugging_face_values(config)
    kind = head.kind if head else ""
    as_read = _config(values, {})
    lost = {
        field.name: getattr(config, field.name)
        for field in dataclasses.fields(config)
        if getattr(config, field.name) != getattr(as_read, field.name)
    }
    computed = {"layer_norm_eps", "position_offset", "type_vocab_size"}
    computed |= {"embedding_size"} & config.family.defaults.keys()
    computed |= {"classifier_pooling"} if kind == "classifier" and not is_pooled(head) else set()
    if needed := sorted(computed & lost.keys()):
        values["model_type"] = _OWN_TYPE + config.model_type
        logger.warning(f"transformers won't open this model, as it has no setting for {needed}.")
    # There is no such class. A pipeline would fall back on one that exists, such as BertModel.
    suffix = "ForPooledClassification" if is_pooled(head) else _CLASSES.get(kind, "Model")
    if next_sentence and suffix == "ForMaskedLM" and config.family.has_next_sentence:
        suffix = "ForPreTraining"
    values["architectures"] = [config.family.class_name + suffix]
    settings = head.settings if head else {}
    version = 2 if is_pooled(head) or settings.get("thresholds") else 1
    values[_OURS] = {"format_version": version, "config": lost, "settings": settings}
    if head and head.kind not in _CLASSES:  # a task that transformers has no class for
        values[_OURS]["head"] = {"kind": head.kind, "labels": head.labels}
    if head and outputs:
        labels = head.labels or _placeholders(outputs)
        values["id2label"] = dict(enumerate(labels))
        values["label2id"] = {label: index for index, label in enumerate(labels)}
    if head and head.problem_type:
        values |= activation_config(head)
        if (head.problem_type, settings.get("activation")) != ("regression", "sigmoid"):
            values["problem_type"] = _PROBLEM_TYPES[head.problem_type]  # stops pipelines' sigmoid
    return (json.dumps(values, indent=2, sort_keys=True) + "\n").encode()


def _config(values: dict[str, Any], overrides: dict[str, Any]) -> BertConfig:
    model_type = values.get("model_type", "bert").removeprefix(_OWN_TYPE)
    if not (family := FAMILIES.get(model_type)):
        raise UserError(
            f'model_type "{model_type}" is not supported. Choose a model of one of these types: '
            f"{', '.join(FAMILIES)}."
        )
    fields = {name: values.get(family.key(name), usual) for name, usual in family.defaults.items()}
    for key in _MUST_BE_OFF:
        require(not values.get(key), values, key)
    require(fields["hidden_act"] in ACTIVATION_NAMES, values, family.key("hidden_act"))
    fields["hidden_act"] = ACTIVATION_NAMES[fields["hidden_act"]]
    for name in HEAD_DROPOUTS:
        if fields.get(name) == fields["hidden_dropout_prob"]:
            fields[name] = None
    is_absolute = values.get("position_embedding_type", "absolute") == "absolute"
    require(is_absolute or family.positions == "rotary", values, "position_embedding_type")
    fields |= family.read_extra(values, fields)
    config = BertConfig(**({"type_vocab_size": 0, "model_type": model_type} | fields | overrides))
    vars(config).update({key: values[key] for key in TOKEN_IDS if values.get(key) is not None})
    return config


def _hugging_face_values(config: BertConfig) -> dict[str, Any]:
    family, fields = config.family, dict(vars(config))
    fields["hidden_act"] = next(k for k, v in ACTIVATION_NAMES.items() if v == config.hidden_act)
    for name in HEAD_DROPOUTS:
        if fields[name] is None and family.defaults.get(name) is not None:
            fields[name] = config.hidden_dropout_prob  # their class takes no null
    written = fields.keys() & {"model_type", *family.defaults, *TOKEN_IDS}
    values = {family.key(name): fields[name] for name in written}
    return values | family.write_extra(values, fields)


def _head(values: dict[str, Any], ours: dict[str, Any]) -> Head | None:
    settings = dict(ours.get("settings", {}))
    if own := ours.get("head"):
        return Head(str(own["kind"]), tuple(map(str, own["labels"])), None, settings)
    architecture = (values.get("architectures") or [""])[0].replace("PreTraining", "MaskedLM")
    kind = next((kind for kind, end in _CLASSES.items() if architecture.endswith(end)), None)
    if is_pooled(Head("classifier", settings=settings)):
        # If it names a class, transformers has since trained another head on this encoder.
        kind, settings = (kind, {}) if kind else ("classifier", settings)
    if kind is None:
        return None
    names = (values.get("id2label") or {}) if kind in ("classifier", "tagger") else {}
    labels = tuple(str(names[str(index)]) for index in range(len(names)))
    problem_types = {theirs: ours for ours, theirs in _PROBLEM_TYPES.items()}
    return Head(
        kind,
        () if labels == _placeholders(len(labels)) else labels,
        problem_types[values["problem_type"]] if values.get("problem_type") else None,
        settings,
    )


def _placeholders(count: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{index}" for index in range(count))
