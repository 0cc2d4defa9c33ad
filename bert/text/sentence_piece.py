"""A SentencePiece model, run by its own library. transformers gets a tokenizer.json of it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import sentencepiece
import tokenizers
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Regex, normalizers

from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import MAX_SETTINGS_BYTES
from bert.ragged import Ragged
from bert.text import characters
from bert.text.splitting import stack_offsets
from bert.text.tokenizer import BERT_NAMES, JSON_FILE, Tokenizer, find_roles

SENTENCEPIECE_FILE = "sentencepiece.model"
_proto: Any = sentencepiece_model_pb2
_Piece = _proto.ModelProto.SentencePiece


def read_model(path: str) -> Any:
    return parse_model(storage.read_bytes(path, MAX_SETTINGS_BYTES), path)


def parse_model(data: bytes, source: str) -> Any:
    try:
        sentencepiece.SentencePieceProcessor.from_proto(data).encode("a")
        return _proto.ModelProto.FromString(data)
    except (DecodeError, RuntimeError, ValueError) as error:
        raise UserError(f"{source} is not a SentencePiece model, or is cut short.") from error


def sentencepiece_tokenizer(
    model: Any, lower_case: bool, source: str, config: Mapping[str, Any] | None = None
) -> Tokenizer:
    """`model` comes from `parse_model`."""
    pieces = [entry.piece for entry in model.pieces]
    ids = {piece: index for index, piece in enumerate(pieces)}
    roles = find_roles(ids, {"pad": "<pad>"}, BERT_NAMES)
    for index in roles.values():
        if model.pieces[index].type != _Piece.UNKNOWN:
            model.pieces[index].type = _Piece.CONTROL  # or a [SEP] typed in a text would match
    data = model.SerializeToString()
    processor = sentencepiece.SentencePieceProcessor.from_proto(data)
    roles["unk"] = processor.unk_id()
    return Tokenizer(
        source=source,
        pieces=pieces,
        roles=roles,
        continues_word=characters.continues_unless_marked(pieces, "▁", roles.values()),
        lower_case=lower_case,
        split=partial(_split, processor, lower_case),
        vocabulary_files=partial(_files, data, roles, lower_case),
        join_pieces=partial(sentencepiece.SentencePieceProcessor.decode, processor),
        config={
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
            **(config or {}),
        },
    )


def _split(
    processor: Any, lower_case: bool, texts: list[str], with_offsets: bool
) -> tuple[Ragged, np.ndarray | None]:
    if lower_case:  # only İ grows in lower case, which would move the offsets
        texts = [text.replace("İ", "i").lower() for text in texts]
    if not with_offsets:
        return Ragged.from_rows(processor.encode(texts)), None
    rows = processor.encode(texts, return_type="offset_mapping")
    ids = Ragged.from_rows([row["ids"] for row in rows])
    return ids, stack_offsets(row["offsets"] for row in rows)


def _files(data: bytes, roles: dict[str, int], lower_case: bool) -> dict[str, bytes]:
    model = _proto.ModelProto.FromString(data)
    backend = tokenizers.Tokenizer(_as_library_model(model, roles["unk"]))
    spec = model.normalizer_spec
    steps = [normalizers.Replace("İ", "i"), *characters.lower_casing()] if lower_case else []
    if spec.precompiled_charsmap:
        steps.append(normalizers.Precompiled(spec.precompiled_charsmap))
    if spec.remove_extra_whitespaces:
        steps.append(normalizers.Replace(Regex(r"\A +| (?= |\z)"), ""))
    if spec.add_dummy_prefix:
        steps.append(normalizers.Prepend("▁"))
    backend.normalizer = normalizers.Sequence(steps)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(
        prepend_scheme="never", split=model.trainer_spec.split_by_whitespace
    )
    backend.decoder = tokenizers.decoders.Metaspace()
    backend.add_special_tokens([model.pieces[index].piece for index in roles.values()])
    backend.post_processor = tokenizers.processors.BertProcessing(
        ("[SEP]", roles["sep"]), ("[CLS]", roles["cls"])
    )
    return {SENTENCEPIECE_FILE: data, JSON_FILE: backend.to_str().encode()}


def _as_library_model(model: Any, unk_id: int) -> tokenizers.models.Model:
    scored = [(entry.piece, entry.score) for entry in model.pieces]
    byte_fallback = model.trainer_spec.byte_fallback
    if model.trainer_spec.model_type != _proto.TrainerSpec.BPE:
        return tokenizers.models.Unigram(scored, unk_id, byte_fallback)
    ids = {piece: index for index, (piece, _) in enumerate(scored)}  # in order of merging
    halves = ((piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in halves if left in ids and right in ids]
    return tokenizers.models.BPE(
        ids, merges, unk_token=scored[unk_id][0], fuse_unk=True, byte_fallback=byte_fallback
    )
