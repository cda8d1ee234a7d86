"""What a run produced, and every question that can be asked of it without a fit."""
