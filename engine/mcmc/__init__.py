"""What every Markov chain shares: the sampler protocol, diagnostics and estimators."""
