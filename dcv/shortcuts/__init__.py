"""What refitting would return, without refitting."""
