"""Learning from editors: online updates, retraining and the backtest."""
