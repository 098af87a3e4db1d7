"""From a fitted model to results: errors, checks, predictions and tables."""
