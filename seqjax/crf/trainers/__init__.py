"""The methods that train a CRF, behind the one interface in `base`."""
