"""The routes by which a query is computed, their checks, and the choice among them.

The *fast* route works in plain floats, and checks its result. The *exact* route works in logs, each
held as a *pair* of floats. The *fallback* redoes on the exact route whatever fails the check.
"""
