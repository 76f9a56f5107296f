# METADATA
# custom:
#   tools: [vet]
package callgate.vetting

deny contains {"id": "faults.vetting", "message": "Only this rule refuses it."} if {
	startswith(input.arguments.id, "denied-")
}
