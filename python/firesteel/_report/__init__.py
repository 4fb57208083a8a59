"""Reports and logs. Nothing here is imported until it is asked for."""
