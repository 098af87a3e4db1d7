"""The interface of sklearn-crfsuite."""
