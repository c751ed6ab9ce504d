"""The steps that users apply to a table themselves: `FeatureEncoder`, `process_feat` and `add_history`."""
