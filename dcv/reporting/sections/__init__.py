"""The parts of the report. Each is a function from the subject to its blocks."""
