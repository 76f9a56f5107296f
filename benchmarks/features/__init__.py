"""Times each feature through the installed `callgate`, at a usual size and at ten times that."""
