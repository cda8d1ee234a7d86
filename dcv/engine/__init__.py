"""The one path from a plan to outcomes, which every entry point takes."""
