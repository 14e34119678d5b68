"""The one training loop. It knows neither MRI nor video."""
