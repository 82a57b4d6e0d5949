"""The networks that the example scripts run. Nothing here reads data or prints."""
