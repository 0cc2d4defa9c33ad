"""A Hugging Face dataset numbers its classes, and names them beside the rows."""

import pytest

import bert

pytestmark = pytest.mark.interop


def reviews(names):
    import datasets

    words = ["bad", "good", "good"] * 4
    columns = {"text": [f"a {word}" for word in words], "label": list(map(names.index, words))}
    return datasets.Dataset.from_dict(columns).cast_column(
        "label", datasets.ClassLabel(names=names)
    )


@pytest.mark.parametrize("by_name", [False, True])
def test_a_datasets_classes_are_matched_by_name(small_model, by_name):
    data = reviews(["bad", "good"])
    rows = [{"text": text, "label": text[2:]} for text in data["text"]] if by_name else data
    model = bert.Classifier.train(rows, small_model, num_train_epochs=1, eval_share=0)
    assert model.evaluate(reviews(["good", "bad"])) == model.evaluate(rows)
