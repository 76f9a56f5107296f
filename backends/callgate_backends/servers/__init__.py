"""The PostgreSQL and Redis servers of a deployment: those that the config names, or private ones.

settings  the config's `postgres` and `redis`
access    what a backend asks for: an address, or a program
private   starting or joining a private server, and keeping it up
keeper    the process that ends one when its last user has gone
postgres  what is particular to PostgreSQL
redis     what is particular to Redis and Valkey
programs  finding the machine's programs, and the account that runs them
"""
