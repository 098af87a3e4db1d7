"""The path of an HMM's data: `checking`, then `encoding`, then `batching`."""
