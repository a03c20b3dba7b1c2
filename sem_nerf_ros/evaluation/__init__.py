"""Experiments on data sets with true labels: metrics, simulated operators, reports and tuning."""
