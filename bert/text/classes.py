"""Makes a tokenizer.json for a model whose rules are in one of transformers' tokenizer classes.

A spiece.model or a vocab.json holds only the pieces. How text is cleaned and split, which tokens
are special and how a pair is laid out all come with the class. transformers applies those rules
even where a tokenizer.json has others.
"""

import base64
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import orjson
import tokenizers
from tokenizers import Regex, decoders, normalizers, pre_tokenizers, processors

from bert.errors import UserError
from bert.text import settings
from bert.text.byte_pairs import BPE_FILE, read_byte_pairs
from bert.text.sentence_piece import read_model
from bert.text.tokenizer import BERT_NAMES, declared_names
from bert.text.tokenizer_json import ROBERTA_NAMES, piece_ids
from bert.text.wordpiece import VOCAB_FILE, number_pieces, read_vocab

Config = Mapping[str, Any]
Steps = tuple[list[Any], list[Any]]  # the normalizers and the pre-tokenizers


@dataclass(frozen=True)
class TokenizerClass:
    name: str
    model_type: str  # whose class this is, if the model's files name none
    file: str
    names: Mapping[str, str]  # of the special tokens, by role
    steps: Callable[[Config, list[Any]], Steps]  # also given SentencePiece's normalizer, or []
    separators: int = 2  # between the texts of a pair
    # fairseq put its own tokens in place of a SentencePiece model's first few, and <mask> last.
    fairseq_start: tuple[str, ...] = ()
    replaced: int = 0


def _roberta(config: Config, _: list[Any]) -> Steps:
    return [], [pre_tokenizers.ByteLevel(add_prefix_space=bool(config.get("add_prefix_space")))]


def _mpnet(config: Config, _: list[Any]) -> Steps:
    cleaning = normalizers.BertNormalizer(
        handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        strip_accents=config.get("strip_accents"),
        lowercase=config.get("do_lower_case", True),
    )
    return [cleaning], [pre_tokenizers.BertPreTokenizer()]


def _words(config: Config, cleaning: list[Any]) -> Steps:
    scheme = "always" if config.get("add_prefix_space", True) else "never"
    marking = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    return cleaning, [pre_tokenizers.WhitespaceSplit(), marking]


def _albert(config: Config, own: list[Any]) -> Steps:
    cleaning: list[Any] = [normalizers.Replace(quotes, '"') for quotes in ("``", "''")]
    if not config.get("keep_accents"):
        cleaning += normalizers.NFKD(), normalizers.StripAccents()
    if config.get("do_lower_case", True):
        cleaning.append(normalizers.Lowercase())
    return _words(config, cleaning + own)


def _deberta(config: Config, own: list[Any]) -> Steps:
    cleaning: list[Any] = [normalizers.Lowercase()] if config.get("do_lower_case") else []
    strip = normalizers.Strip(left=False)
    if own:
        cleaning += *own, strip, normalizers.Replace(Regex(" {2,}"), " ")
    else:
        cleaning += normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), normalizers.NFC(), strip
    splitting = [pre_tokenizers.Punctuation()] if config.get("split_by_punct") else []
    scheme = "always" if config.get("add_prefix_space", True) else "first"
    return cleaning, [*splitting, pre_tokenizers.Metaspace(prepend_scheme=scheme)]


_ALBERT_NAMES = BERT_NAMES | {"pad": "<pad>", "unk": "<unk>"}
_ROBERTA = TokenizerClass("RobertaTokenizer", "roberta", BPE_FILE, ROBERTA_NAMES, _roberta)
_XLM_ROBERTA = TokenizerClass(
    *("XLMRobertaTokenizer", "xlm-roberta", "sentencepiece.bpe.model", ROBERTA_NAMES, _words),
    fairseq_start=("<s>", "<pad>", "</s>", "<unk>"),
    replaced=3,
)
_CLASSES = (
    _ROBERTA,
    _XLM_ROBERTA,
    replace(
        _XLM_ROBERTA,
        name="CamembertTokenizer",
        model_type="camembert",
        fairseq_start=("<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>", "<unk>NOTUSED"),
        replaced=1,
    ),
    TokenizerClass("MPNetTokenizer", "mpnet", VOCAB_FILE, ROBERTA_NAMES | {"unk": "[UNK]"}, _mpnet),
    TokenizerClass("AlbertTokenizer", "albert", "spiece.model", _ALBERT_NAMES, _albert, 1),
    TokenizerClass("DebertaV2Tokenizer", "deberta-v2", "spm.model", BERT_NAMES, _deberta, 1),
)
CLASS_FILES = tuple(dict.fromkeys(each.file for each in _CLASSES if each.file != VOCAB_FILE))
# Other models' tokenizer.json and vocab.txt are read without a class, as their stored runs were.
_ALWAYS_BY_CLASS = "mpnet", "albert", "deberta-v2", "camembert"


def find_class(path: str, spec: Config, config: Config, model: Config) -> TokenizerClass | None:
    """The class whose rules this file needs, if any. `spec` is a tokenizer.json's content."""
    file, family = os.path.basename(path), model.get("model_type")
    if file == BPE_FILE:
        return _ROBERTA
    if file not in CLASS_FILES and family not in _ALWAYS_BY_CLASS:
        return None
    name = config.get("tokenizer_class", "").removesuffix("Fast")
    for each in _CLASSES:
        if each.name == name if name else each.model_type == family:
            return each if each.file == (_file_for(spec, each) if spec else file) else None
    return None


def _file_for(spec: Config, kind: TokenizerClass) -> str | None:
    """The file that would hold such a vocabulary. Chinese ALBERTs, for one, have WordPiece."""
    if "merges" in spec["model"]:
        return BPE_FILE
    if isinstance(spec["model"]["vocab"], dict):
        return VOCAB_FILE
    return kind.file if kind.file.endswith(".model") else None


def as_json(kind: TokenizerClass, path: str, spec: Config, config: Config) -> dict[str, Any]:
    """`spec` is the tokenizer.json at `path`, or empty if that is the class's own file."""
    names = {**kind.names, **declared_names(config)}
    model, charsmap, controls = _of_json(spec) if spec else _read(kind, path, names)
    special = [names[role] for role in ("cls", "sep", "unk", "pad", "mask")]
    special += *controls, *settings.special_names(config, spec)
    ids = piece_ids({"model": model})
    added = _added_tokens(spec, config, special, names["mask"], ids)
    cls, sep = ((names[role], added[names[role]]["id"]) for role in ("cls", "sep"))
    cleaning, splitting = kind.steps(
        config, [normalizers.Precompiled(charsmap)] if charsmap else []
    )

    rules = tokenizers.Tokenizer(tokenizers.models.BPE())
    rules.normalizer = normalizers.Sequence(cleaning)
    rules.pre_tokenizer = pre_tokenizers.Sequence(splitting) if splitting[1:] else splitting[0]
    by_file = {BPE_FILE: decoders.ByteLevel, VOCAB_FILE: decoders.WordPiece}
    rules.decoder = by_file.get(kind.file, decoders.Metaspace)()
    rules.post_processor = (
        processors.RobertaProcessing(sep, cls, kind is _ROBERTA, add_prefix_space=False)
        if kind.separators == 2
        else processors.BertProcessing(sep, cls)
    )
    return orjson.loads(rules.to_str()) | {
        "model": model,
        "truncation": spec.get("truncation"),
        "added_tokens": sorted(added.values(), key=lambda token: token["id"]),
    }


def _of_json(spec: Config) -> tuple[Config, bytes, list[str]]:
    normalizer = spec.get("normalizer") or {}
    steps = normalizer.get("normalizers", [normalizer])
    charsmap = next(filter(None, (step.get("precompiled_charsmap") for step in steps)), "")
    return spec["model"], base64.b64decode(charsmap), []


def _read(kind: TokenizerClass, path: str, names: Config) -> tuple[Config, bytes, list[str]]:
    """The "model" of a tokenizer.json, and SentencePiece's normalizer and control pieces."""
    if kind.file == BPE_FILE:
        return read_byte_pairs(path), b"", []
    if kind.file == VOCAB_FILE:
        vocab = number_pieces(read_vocab(path))
        for name in sorted({names["cls"], names["unk"]} - vocab.keys()):
            raise UserError(f"{path} has no {name} line. Use the one that came with the model.")
        rules = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
        return {"type": "WordPiece", "unk_token": names["unk"], **rules, "vocab": vocab}, b"", []
    model = read_model(path)
    scored = [(entry.piece, entry.score) for entry in model.pieces]
    unk_id = model.trainer_spec.unk_id
    if start := kind.fairseq_start:
        scored = [*((name, 0.0) for name in start), *scored[kind.replaced :], (names["mask"], 0.0)]
        unk_id = start.index("<unk>")
    controls = [entry.piece for entry in model.pieces if entry.type == entry.CONTROL]
    unigram = {"type": "Unigram", "unk_id": unk_id, "vocab": scored}
    return unigram, model.normalizer_spec.precompiled_charsmap, controls


def _added_tokens(
    spec: Config, config: Config, special: list[str], mask: str, ids: dict[str, int]
) -> dict[str, dict[str, Any]]:
    """Those that the files list, then the other special ones. New ones take the next ids."""
    listed = {token["id"]: token for token in spec.get("added_tokens", ())}
    listed |= {int(index): token for index, token in config.get("added_tokens_decoder", {}).items()}
    tokens = {listed[index]["content"]: listed[index] for index in sorted(listed)}
    tokens |= {name: {"lstrip": name == mask} for name in special if name not in tokens}
    new = (name for name in tokens if name not in ids)
    ids = ids | {name: index for index, name in enumerate(new, max(ids.values()) + 1)}
    return {
        name: {
            "id": ids[name],
            "content": name,
            **{key: token.get(key, False) for key in ("single_word", "lstrip", "rstrip")},
            "normalized": token.get("normalized", name not in special),
            "special": name in special or token.get("special", False),
        }
        for name, token in tokens.items()
    }
