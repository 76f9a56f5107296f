"""Tools for the people who write and audit a policy. They need no server and no secret."""
