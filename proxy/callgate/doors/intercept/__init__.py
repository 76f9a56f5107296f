"""`callgate intercept`: an HTTP proxy in front of the pipeline. Only `addon` and `layers` need mitmproxy."""
