"""The predictors beside transformers and sentence-transformers, and exports read by them."""

import numpy as np
import pytest
from conftest import run_bert
from huggingface_hub import snapshot_download
from numpy.testing import assert_allclose

import bert
from bert.text.loading import TOKENIZER_FILES

pytestmark = pytest.mark.interop

MINILM, TINY = "sentence-transformers/all-MiniLM-L6-v2", "google/bert_uncased_L-2_H-128_A-2"
TEXTS = ["Ann Kowalczyk works for Siemens in Zürich, doesn't she?", "The UN met in New York 😀", ""]
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def test_vectors_equal_those_of_sentence_transformers():
    from sentence_transformers import SentenceTransformer

    texts = [*TEXTS, "A longer text than the model reads. " * 40]
    expected = SentenceTransformer(MINILM).encode(texts)
    assert_allclose(bert.Embedder.load(MINILM).embed(texts), expected, atol=1e-5)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_a_folder_that_sentence_transformers_saved(models, tmp_path, include_prompt):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

    pooling = Pooling(32, ("mean_sqrt_len_tokens", "cls", "max"), include_prompt)
    modules = [Transformer(str(models / "encoder"), max_seq_length=20), pooling, Normalize()]
    prompts = {"prompts": {"query": "who is: ", "other": "a "}, "default_prompt_name": "query"}
    theirs = SentenceTransformer(modules=modules, truncate_dim=80, **prompts)
    theirs.save(str(tmp_path), create_model_card=False)
    ours = bert.Embedder.load(tmp_path)
    for flags in {}, {"prompt_name": "other"}, {"prompt": ""}:
        assert_allclose(ours.embed(TEXTS, **flags), theirs.encode(TEXTS, **flags), atol=1e-5)


def test_entities_equal_the_pipelines():
    from transformers import pipeline

    name = "dslim/bert-base-NER"
    theirs = pipeline("ner", name, aggregation_strategy="first")(TEXTS[:2])
    for result, expected in zip(bert.Tagger.load(name).predict(TEXTS[:2]), theirs, strict=True):
        assert expected
        assert [(e.type, e.start, e.end, e.score) for e in result.entities] == [
            (e["entity_group"], e["start"], e["end"], pytest.approx(e["score"], abs=1e-5))
            for e in expected
        ]


def test_a_cross_encoder_gives_its_logit():
    from sentence_transformers import CrossEncoder

    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "Where does Ann work?"
    expected = CrossEncoder(name).predict([(query, text) for text in TEXTS[:2]])
    results = bert.Classifier.load(name).predict(query, TEXTS[:2])
    assert_allclose([result.score for result in results], expected, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [TINY, "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"],
)
def test_masks_are_filled_as_the_pipeline_does(name, tmp_path):
    import transformers as hf

    if name == TINY:
        model, tokenizer = hf.BertForMaskedLM.from_pretrained(name), hf.BertTokenizer
    else:  # the real tokenizer, with a small random encoder
        hf.set_seed(0)
        kinds = {"layer_types": ["full_attention"] * 2} if "Modern" in name else {}
        config = hf.AutoConfig.from_pretrained(name, initializer_range=0.3, **SMALL, **kinds)
        model, tokenizer = hf.AutoModelForMaskedLM.from_config(config).eval(), hf.AutoTokenizer
    folder = snapshot_download(name, allow_patterns=[*TOKENIZER_FILES, "config.json"])
    tokenizer = tokenizer.from_pretrained(folder)
    for part in model, tokenizer:
        part.save_pretrained(tmp_path)
    text = "Ann [MASK] in Zürich, a [MASK]."
    theirs = hf.pipeline("fill-mask", model, tokenizer=tokenizer)
    expected = theirs(text.replace("[MASK]", tokenizer.mask_token))
    for mask, wanted in zip(
        bert.MaskFiller.load(tmp_path).predict(text).masks, expected, strict=True
    ):
        assert [(each.id, each.word, each.score) for each in mask.candidates] == [
            (each["token"], each["token_str"].strip(), pytest.approx(each["score"], rel=1e-3))
            for each in wanted
        ]


def test_an_exported_embedder_opens_in_sentence_transformers(tmp_path):
    from sentence_transformers import SentenceTransformer

    run_bert("export_model", init_checkpoint=MINILM, output_dir=tmp_path, format="hugging_face")
    copy, source = (SentenceTransformer(name).encode(TEXTS) for name in (str(tmp_path), MINILM))
    assert np.abs(copy - source).max() < 1e-6
