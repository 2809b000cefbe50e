"""Choose a configuration for each workload, from tuning records and within budgets."""
