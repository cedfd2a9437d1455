"""What follows a product: the flagged steps, and then a list. docs/epilogues.md has the rules."""
