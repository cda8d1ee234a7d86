"""The front door: from the arguments of ``evaluate`` to a plan, and on to a result."""
