"""`treadle.report`: what a model gains, and why not more."""
