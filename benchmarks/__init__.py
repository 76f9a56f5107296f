"""Times Callgate beside other proxies. docs/performance.md gives the method."""
