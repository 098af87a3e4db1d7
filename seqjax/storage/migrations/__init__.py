"""Everything that opens what earlier releases stored."""
