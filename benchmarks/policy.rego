# METADATA
# description: A rule that relates two arguments, as YAML cannot.
# entrypoint: true
# custom:
#   tools: [compare_notes]
package callgate.notes # regal ignore:directory-package-mismatch

deny contains {"id": "notes.same-note", "message": "Name two different notes."} if {
	input.upstream == "notes"
	lower(input.arguments.path) == lower(input.arguments.other)
}
