"""The trained model: configuration, fit strategies and calibration."""
