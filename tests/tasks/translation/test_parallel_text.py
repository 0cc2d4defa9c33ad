import pytest
from conftest import VOCABULARY

from bert.errors import UserError
from bert.tasks.translation.data import ParallelText, encode_pairs
from bert.text.wordpiece import wordpiece_tokenizer


@pytest.mark.parametrize(
    ("line", "cause"), [("", "have text on one side only"), ("a " * 9, "are over --max_seq_length")]
)
def test_training_stops_if_most_pairs_would_be_left_out(tmp_path, line, cause):
    (tmp_path / "source").write_text("a\nb\nc\n")
    (tmp_path / "target").write_text(f"{line}\n{line}\nc\n")
    paths = str(tmp_path / "source"), str(tmp_path / "target")
    tokenizer = wordpiece_tokenizer(VOCABULARY, lower_case=True)
    with pytest.raises(UserError, match=f"2 of 3 pairs {cause}.* line 1"):
        encode_pairs(ParallelText("train", paths, "utf-8", 3), tokenizer, 8)
    pairs, _ = encode_pairs(ParallelText("eval", paths, "utf-8", 3), tokenizer, 8)
    assert len(pairs) == 1  # BLEU still covers every line
