# METADATA
# description: A rename may not turn an asset into text or code, nor the other way round.
# entrypoint: true
# custom:
#   control: binary-assets
#   tools: [move_file]
package callgate.renames # regal ignore:directory-package-mismatch

deny contains {
	"id": "assets.rename",
	"message": "A rename cannot change whether a file is an asset. Write the new file instead.",
} if {
	input.backend == "files"
	count(asset_ends) == 1
}

asset_ends contains end if {
	some end in ["source", "destination"]
	some extension in input.facts.by_argument[end].extensions
	extension in data.lists.asset_extensions # regal ignore:unresolved-reference
}
