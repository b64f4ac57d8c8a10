"""Where every tensor lies, and the steps that run. No kernel is written here."""
