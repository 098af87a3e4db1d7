"""Text in, labels out: templates, feature extraction and model files."""
