"""The commands backend.

tools    what an agent can call
config   a site's `commands`
run      one run of a command: what it is given, and how it ends
preview  the command that goes on running after its call
sandbox  starting and ending bubblewrap
launch   the program that becomes bubblewrap, with none of our descriptors
warden   the program that stays outside a sandbox, and is its only way to the network
copies   files on their way into a sandbox, and out of it
results  what a build leaves behind
locks    one at a time, over all processes
"""
