"""`bert serve`: a predictor behind HTTP, in the formats that clients already speak."""
