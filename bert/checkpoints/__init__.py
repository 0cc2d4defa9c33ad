"""Google's and Hugging Face's files, to and from configs and {our weight name: array}."""
