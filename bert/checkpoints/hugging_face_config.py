"""Hugging Face's `config.json`, to and from a `BertConfig` and a `Head`.

A setting that would change what the model computes is either mapped or refused, never ignored.
"""

import dataclasses
import json
import logging
from typing import Any

from bert.checkpoints.declarations import activation_config
from bert.checkpoints.head import Head
from bert.checkpoints.names import FAMILIES
from bert.config import HEAD_DROPOUTS, BertConfig
from bert.errors import UserError
from bert.files.json_files import expecting, read_settings

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_OURS = "bert_toolkit"  # the key that holds what transformers has no key for
_OWN_TYPE = "bert_toolkit_"  # before a model_type, so that transformers refuses the model

# Our field -> their key and its default.
_COMMON = {"initializer_range": ("initializer_range", 0.02)}
_BERT = _COMMON | {
    "vocab_size": ("vocab_size", 30522),
    "hidden_size": ("hidden_size", 768),
    "num_hidden_layers": ("num_hidden_layers", 12),
    "num_attention_heads": ("num_attention_heads", 12),
    "intermediate_size": ("intermediate_size", 3072),
    "hidden_act": ("hidden_act", "gelu"),
    "hidden_dropout_prob": ("hidden_dropout_prob", 0.1),
    "attention_probs_dropout_prob": ("attention_probs_dropout_prob", 0.1),
    "max_position_embeddings": ("max_position_embeddings", 512),
    "type_vocab_size": ("type_vocab_size", 2),
    "layer_norm_eps": ("layer_norm_eps", 1e-12),
    "classifier_dropout": ("classifier_dropout", None),
}
_KEYS: dict[str, dict[str, tuple[str, Any]]] = {
    "bert": _BERT,
    "roberta": _BERT | {"vocab_size": ("vocab_size", 50265)},
    "xlm-roberta": _BERT,
    "transformer": _BERT
    | {
        "num_decoder_layers": ("num_decoder_layers", 6),
        "norm_first": ("norm_first", False),
        "tie_embeddings": ("tie_word_embeddings", True),
    },
    "distilbert": _COMMON
    | {
        "vocab_size": ("vocab_size", 30522),
        "hidden_size": ("dim", 768),
        "num_hidden_layers": ("n_layers", 6),
        "num_attention_heads": ("n_heads", 12),
        "intermediate_size": ("hidden_dim", 3072),
        "hidden_act": ("activation", "gelu"),
        "hidden_dropout_prob": ("dropout", 0.1),
        "attention_probs_dropout_prob": ("attention_dropout", 0.1),
        "max_position_embeddings": ("max_position_embeddings", 512),
        "classifier_dropout": ("seq_classif_dropout", 0.2),
        "qa_dropout": ("qa_dropout", 0.1),
    },
    "modernbert": _COMMON
    | {
        "vocab_size": ("vocab_size", 50368),
        "hidden_size": ("hidden_size", 768),
        "num_hidden_layers": ("num_hidden_layers", 22),
        "num_attention_heads": ("num_attention_heads", 12),
        "intermediate_size": ("intermediate_size", 1152),
        "hidden_act": ("hidden_activation", "gelu"),
        "hidden_dropout_prob": ("mlp_dropout", 0.0),
        "attention_probs_dropout_prob": ("attention_dropout", 0.0),
        "max_position_embeddings": ("max_position_embeddings", 8192),
        "layer_norm_eps": ("norm_eps", 1e-5),
        "global_attn_every_n_layers": ("global_attn_every_n_layers", 3),
        "local_attention": ("local_attention", 128),
        "global_rope_theta": ("global_rope_theta", 160000.0),
        "local_rope_theta": ("local_rope_theta", 10000.0),
        "classifier_pooling": ("classifier_pooling", "cls"),
        "classifier_dropout": ("classifier_dropout", 0.0),
    },
}
# Theirs -> ours. The first of their names for a function is the one that we write.
_ACTIVATIONS = {
    **dict.fromkeys(["gelu", "gelu_python"], "gelu_erf"),
    **dict.fromkeys(["gelu_pytorch_tanh", "gelu_new", "gelu_fast", "gelu_accurate"], "gelu"),
    **{name: name for name in ["relu", "tanh", "linear"]},
}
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
_TOKEN_IDS = [f"{token}_token_id" for token in ("pad", "bos", "eos", "cls", "sep")]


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
    as_read = _config(values, {})
    lost = {
        field.name: getattr(config, field.name)
        for field in dataclasses.fields(config)
        if getattr(config, field.name) != getattr(as_read, field.name)
    }
    computed = {"layer_norm_eps", "position_offset", "type_vocab_size"}
    computed |= {"classifier_pooling"} if head and head.kind == "classifier" else set()
    if needed := sorted(computed & lost.keys()):
        values["model_type"] = _OWN_TYPE + config.model_type
        logger.warning(f"transformers won't open this model, as it has no setting for {needed}.")
    suffix = _CLASSES.get(head.kind if head else "", "Model")
    if next_sentence and suffix == "ForMaskedLM" and config.model_type == "bert":
        suffix = "ForPreTraining"
    values["architectures"] = [FAMILIES[config.model_type].class_name + suffix]
    settings = head.settings if head else {}
    values[_OURS] = {"format_version": FORMAT_VERSION, "config": lost, "settings": settings}
    if head and head.kind not in _CLASSES:  # a task that transformers has no class for
        values[_OURS]["head"] = {"kind": head.kind, "labels": head.labels}
    if head and outputs:
        labels = head.labels or _placeholders(outputs)
        values["id2label"] = dict(enumerate(labels))
        values["label2id"] = {label: index for index, label in enumerate(labels)}
    if head and head.problem_type:
        values |= activation_config(head)
        if (head.problem_type, settings.get("activation")) != ("regression", "sigmoid"):
            values["problem_type"] = _PROBLEM_TYPES[head.problem_type]  # else pipelines' sigmoid
    return (json.dumps(values, indent=2, sort_keys=True) + "\n").encode()


def _config(values: dict[str, Any], overrides: dict[str, Any]) -> BertConfig:
    model_type = values.get("model_type", "bert").removeprefix(_OWN_TYPE)
    if model_type not in _KEYS:
        raise UserError(
            f'model_type "{model_type}" is not supported. Choose a model of one of these types: '
            f"{', '.join(_KEYS)}."
        )
    fields = {ours: values.get(key, default) for ours, (key, default) in _KEYS[model_type].items()}
    for key in _MUST_BE_OFF:
        _require(not values.get(key), values, key)
    _require(fields["hidden_act"] in _ACTIVATIONS, values, _KEYS[model_type]["hidden_act"][0])
    fields["hidden_act"] = _ACTIVATIONS[fields["hidden_act"]]
    for name in HEAD_DROPOUTS:
        if fields.get(name) == fields["hidden_dropout_prob"]:
            fields[name] = None
    if model_type == "modernbert":
        fields |= _modernbert_fields(values, fields)
    else:
        positions = values.get("position_embedding_type", "absolute")
        _require(positions == "absolute", values, "position_embedding_type")
    if model_type.endswith("roberta"):
        fields["position_offset"] = values.get("pad_token_id", 1) + 1
    config = BertConfig(**({"type_vocab_size": 0, "model_type": model_type} | fields | overrides))
    vars(config).update({key: values[key] for key in _TOKEN_IDS if values.get(key) is not None})
    return config


def _modernbert_fields(values: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """What transformers 5 spells differently from the published configs."""
    if values.get("architectures") != ["ModernBertModel"]:  # which has no head for them to affect
        activation = _ACTIVATIONS.get(values.get("classifier_activation", "gelu"))
        _require(activation == fields["hidden_act"], values, "classifier_activation")
        _require(not values.get("classifier_bias"), values, "classifier_bias")
    changes = {}
    for kind, field in ("full", "global_rope_theta"), ("sliding", "local_rope_theta"):
        rope = (values.get("rope_parameters") or {}).get(f"{kind}_attention") or {}
        _require(rope.get("rope_type", "default") == "default", values, "rope_parameters")
        changes[field] = rope.get("rope_theta", fields[field])
    if layer_types := values.get("layer_types"):
        is_global = [kind == "full_attention" for kind in layer_types]
        periods = [fields["global_attn_every_n_layers"], [*is_global, True].index(True, 1)]
        fits = [
            p for p in periods if p and is_global == [n % p == 0 for n in range(len(is_global))]
        ]
        _require(bool(fits), values, "layer_types")
        changes["global_attn_every_n_layers"] = fits[0]
    return changes


def _require(condition: bool, values: dict[str, Any], key: str) -> None:
    if not condition:
        setting = f'"{key}": {json.dumps(values.get(key))[:200]}'
        raise UserError(f"{setting} is not supported. Choose a model without this setting.")


def _hugging_face_values(config: BertConfig) -> dict[str, Any]:
    keys = _KEYS[config.model_type]
    values = {key: getattr(config, ours) for ours, (key, _) in keys.items()}
    for name in keys.keys() & HEAD_DROPOUTS:
        if getattr(config, name) is None and keys[name][1] is not None:  # their class takes no null
            values[keys[name][0]] = config.hidden_dropout_prob
    activation = next(theirs for theirs, ours in _ACTIVATIONS.items() if ours == config.hidden_act)
    values |= {"model_type": config.model_type, keys["hidden_act"][0]: activation}
    if config.model_type == "modernbert":
        values |= dict.fromkeys(_TOKEN_IDS)  # the default ids may lie outside our vocabulary
        values["classifier_activation"] = activation
        values["embedding_dropout"] = config.hidden_dropout_prob
    values |= {key: getattr(config, key) for key in _TOKEN_IDS if hasattr(config, key)}
    if config.model_type.endswith("roberta"):
        values["pad_token_id"] = config.position_offset - 1
    return values


def _head(values: dict[str, Any], ours: dict[str, Any]) -> Head | None:
    settings = dict(ours.get("settings", {}))
    if own := ours.get("head"):
        return Head(str(own["kind"]), tuple(map(str, own["labels"])), None, settings)
    architecture = (values.get("architectures") or [""])[0].replace("PreTraining", "MaskedLM")
    kind = next((kind for kind, end in _CLASSES.items() if architecture.endswith(end)), None)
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
