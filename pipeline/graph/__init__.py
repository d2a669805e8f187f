"""What a feature is: specs, their graph, the keys of values, and timed rows."""
