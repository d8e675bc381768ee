"""`rescore`: a sealed run's evidence, replayed through the one runner under other scores."""
