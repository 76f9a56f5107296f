"""One HTML file that shows an auditor a policy and the evidence for it.

sources   the files, under names that say nothing of this machine
controls  the rules by control, each with its tests and gaps
matrix    the access table of the tests' principals
page      the whole, and its HTML
"""
