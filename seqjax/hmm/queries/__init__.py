"""What can be asked of an HMM."""
