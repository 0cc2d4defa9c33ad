"""An embedder's routes give the predictor's vectors, in each client's format."""

import base64
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose
from servers import serving, write_byte_table

import bert
from bert.checkpoints.declarations import Declared, declaring_files
from bert.files.writing import write_folder

TEXTS = ["a good film", "", "Ann lives in Oslo 😀", "very " * 200]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def floats(answer):
    return [each["embedding"] for each in answer["data"]]


@pytest.fixture(scope="module")
def model(models):
    return bert.Embedder.load(models / "encoder")


@pytest.fixture(scope="module")
def client(models, tmp_path_factory):
    """Its model declares a prompt, and vectors of length 1."""
    folder = shutil.copytree(models / "encoder", tmp_path_factory.mktemp("served") / "model")
    declared = Declared(normalize=True, prompts={"query": "what is "})
    write_folder(str(folder), declaring_files(declared, 32, {}.__getitem__))
    with serving(init_checkpoint=folder, tiktoken_file=write_byte_table(folder)) as client:
        yield client


def test_openais_format(client, model):
    answer, expected = client.post("/v1/embeddings", input=TEXTS, model="any"), model.embed(TEXTS)
    assert_allclose(floats(answer), unit(expected), atol=1e-6)
    assert [each["index"] for each in answer["data"]] == [0, 1, 2, 3]
    assert answer["usage"] == dict.fromkeys(["prompt_tokens", "total_tokens"], 5 + 2 + 7 + 128)
    assert answer["model"] == client.call("/v1/models").body["data"][0]["id"]
    answer = client.post("/v1/embeddings", input=TEXTS[0], encoding_format="base64", dimensions=8)
    vector = np.frombuffer(base64.b64decode(*floats(answer)), "<f4")
    assert_allclose(vector, unit(expected[0, :8]), atol=1e-6)


@pytest.mark.parametrize("path", ["/embed", "/"])
def test_text_embeddings_inferences_format(client, model, path):
    expected = model.embed(TEXTS)
    assert_allclose(client.post(path, inputs=TEXTS), unit(expected), atol=1e-6)
    assert_allclose(client.post(path, inputs=TEXTS, normalize=False), expected, atol=1e-5)
    prompted = client.post(path, inputs=TEXTS[0], prompt_name="query", truncate=False)
    assert_allclose(prompted, unit(model.embed([f"what is {TEXTS[0]}"])), atol=1e-6)


@pytest.mark.parametrize("path", ["/similarity", "/"])
def test_similarity_is_the_cosine(client, model, path):
    first, *others = unit(model.embed(TEXTS))
    answer = client.post(path, inputs={"source_sentence": TEXTS[0], "sentences": TEXTS[1:]})
    assert_allclose(answer, others @ first, atol=1e-6)


def test_ids_are_read_by_the_given_table(client, model):
    ids = [[1000 + byte for byte in text.encode()] for text in TEXTS]
    expected = unit(model.embed(TEXTS))
    assert_allclose(floats(client.post("/v1/embeddings", input=ids)), expected, atol=1e-6)
    assert_allclose(floats(client.post("/v1/embeddings", input=ids[0])), expected[:1], atol=1e-6)
    assert "the id 7 is not in" in client.refusal("/v1/embeddings", input=[7])


def test_without_a_table_ids_are_refused_and_the_flags_shape_vectors(models, model):
    with serving(init_checkpoint=models / "encoder", dimensions=8) as client:
        for ids in [7, 8], [[7, 8]]:
            assert "check_embedding_ctx_length=False" in client.refusal("/v1/embeddings", input=ids)
        expected = model.embed(TEXTS)[:, :8]
        assert_allclose(client.post("/embed", inputs=TEXTS), expected, atol=1e-5)
        scaled = client.post("/embed", inputs=TEXTS, normalize=True)
        assert_allclose(scaled, unit(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("path", "fields", "message"),
    [
        ("/embed", {"input": "a"}, "missing required field `inputs`"),
        ("/embed", {"inputs": ["a", None]}, "got `null` - at `$.inputs[1]`"),
        ("/embed", {"inputs": []}, "has 0 inputs"),
        ("/embed", {"inputs": TEXTS, "truncate": False}, "index 3 has 202 tokens"),
        ("/embed", {"inputs": "a", "truncation_direction": "Left"}, "cuts texts on the right"),
        ("/embed", {"inputs": "a", "prompt_name": "qery"}, 'no prompt "qery". It has query'),
        ("/v1/embeddings", {"input": "a", "dimensions": 33}, "have only 32"),
        ("/v1/embeddings", {"input": "a", "dimensions": 0}, ">= 1"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ("/v1/embeddings", {"input": ["a", 1]}, "a number stands among"),
    ],
)
def test_mistakes_are_named(client, path, fields, message):
    assert message in client.refusal(path, **fields)


def test_info_and_the_routes_that_there_are(client):
    info = client.call("/info").body
    assert info["model_type"] == {"embedding": {"pooling": "mean", "dimensions": 32}}
    assert (info["model_dtype"], info["max_input_length"]) == ("float32", 128)
    status, body, _ = client.call("/rerank", {"query": "a", "texts": ["b"]})
    assert status == 404 and "/v1/embeddings, /embed" in body["error"]
    status, _, headers = client.call("/embed")
    assert (status, headers["allow"]) == (405, "POST")


def test_parameters_count_as_fields_do(client):
    fields = {"dimensions": 4, "prompt_name": "query"}
    expected = client.post("/embed", inputs=TEXTS, **fields)
    assert client.post("/", inputs=TEXTS, parameters=fields) == expected
    assert "unknown field `size`" in client.refusal("/", inputs="a", parameters={"size": 4})


@pytest.mark.slow
def test_a_model_that_declares_shorter_vectors(models, tmp_path):
    (model := bert.Embedder.load(models / "encoder", dimensions=16)).save(tmp_path)
    with serving(init_checkpoint=tmp_path) as client:
        assert_allclose(client.post("/embed", inputs=TEXTS), model.embed(TEXTS), atol=1e-5)
