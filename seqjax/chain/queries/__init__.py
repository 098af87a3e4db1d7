"""The public questions about a chain. Each checks its arguments, and maps over the batch."""
