"""Language models in either role, on any server that implements the OpenAI-compatible chat protocol."""
