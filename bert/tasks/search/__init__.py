"""What embedders and rerankers share: their data, retrieval, scores and course of training."""
