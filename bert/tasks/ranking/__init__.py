"""A cross-encoder that orders passages by their relevance to a query."""
