"""Hugging Face models: fine-tuned on text, or frozen under a private head. Only this imports transformers."""
