"""dcv beside its peers. Run `python -m benchmarks [NAME ...]`."""
