"""The Python names of the original's tokenization.py, over the same logic as `bert.text`."""

from collections.abc import Iterable, Mapping

import tokenizers

from bert.text import characters, wordpiece


def convert_to_unicode(text: str | bytes) -> str:
    if isinstance(text, bytes):
        return text.decode("utf-8", "ignore")
    if not isinstance(text, str):
        raise ValueError(f"Expected str or bytes, not {type(text).__name__}.")
    return text


def load_vocab(vocab_file: str) -> dict[str, int]:
    return wordpiece.number_pieces(wordpiece.read_vocab(str(vocab_file)))


class BasicTokenizer:
    """Cleans a text, and splits it into words and punctuation marks."""

    def __init__(self, do_lower_case: bool = True) -> None:
        self.do_lower_case = do_lower_case
        self._normalizer = characters.normalizer(do_lower_case, strip_accents=do_lower_case)
        self._splitter = characters.word_splitter()

    def tokenize(self, text: str | bytes) -> list[str]:
        clean = self._normalizer.normalize_str(convert_to_unicode(text))
        return [word for word, _ in self._splitter.pre_tokenize_str(clean)]


class WordpieceTokenizer:
    """Splits each word into the longest pieces that the vocabulary has, from the left."""

    def __init__(
        self,
        vocab: Mapping[str, int],
        unk_token: str = "[UNK]",
        max_input_chars_per_word: int = wordpiece.MAX_WORD_CHARACTERS,
    ) -> None:
        self.vocab = vocab
        self.unk_token = unk_token
        self.max_input_chars_per_word = max_input_chars_per_word
        self._model = tokenizers.models.WordPiece(
            {unk_token: len(vocab), **vocab},  # the original needs no id for it
            unk_token=unk_token,
            max_input_chars_per_word=max_input_chars_per_word,
        )

    def tokenize(self, text: str | bytes) -> list[str]:
        words = convert_to_unicode(text).split()
        return [piece.value for word in words for piece in self._model.tokenize(word)]


class FullTokenizer:
    """Text to pieces, one text at a time. `load_tokenizer` is the faster way for many."""

    def __init__(self, vocab_file: str, do_lower_case: bool = True) -> None:
        self.vocab = load_vocab(vocab_file)
        self.inv_vocab = {index: piece for piece, index in self.vocab.items()}
        self.basic_tokenizer = BasicTokenizer(do_lower_case)
        self.wordpiece_tokenizer = WordpieceTokenizer(self.vocab)

    def tokenize(self, text: str | bytes) -> list[str]:
        return self.wordpiece_tokenizer.tokenize(" ".join(self.basic_tokenizer.tokenize(text)))

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        return [self.vocab[token] for token in tokens]

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return [self.inv_vocab[index] for index in ids]
