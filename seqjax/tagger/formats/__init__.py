"""Model files: seqjax's own, and those of CRF++ and CRFsuite."""
