"""Backups of whole sites, and the operator's view of both those and the backups of single writes.

settings  the config's `backups`
record    what is known of one backup
sites     making, listing and restoring
shelf     where a site's backups lie, and how long
pause     keeping changing calls out of a restore
folder    saving and restoring a site's files
"""
