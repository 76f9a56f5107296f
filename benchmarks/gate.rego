# METADATA
# description: >-
#   What Callgate's baseline, the starter policy and policy.yaml decide about a call of a note's tool, for an OPA beside
#   nginx. The input is the request. The data is the deployment's hosts, origins and keys.
package gate # regal ignore:directory-package-mismatch

# METADATA
# entrypoint: true
default allow := false

allow if {
	data.hosts[lower(input.headers.host)] # baseline.host
	origin_allowed # baseline.origin

	key := data.keys[crypto.sha256(trim_prefix(input.headers.authorization, "Bearer "))] # baseline.key
	key.site == input.site
	key.expires_ns > time.now_ns()

	input.body.method == "tools/call"
	permitted(key, input.body.params.name)

	path := input.body.params.arguments.path
	count(path) <= 4096 # baseline.path
	path == trim_space(path)
	not contains(path, `\`)
	not contains(path, "\u0000")
	not contains(concat("", [path, "/"]), "/../")

	normal := normalised(path)
	startswith(normal, "/srv/project/") # notes.use
	not secret(lower(normal)) # notes.no-secrets
}

origin_allowed if not input.headers.origin

origin_allowed if data.origins[lower(input.headers.origin)]

# baseline.scope, and baseline.stopped
permitted(key, tool) if {
	startswith(tool, "read_")
	key.reads
} else if {
	key.writes
	not data.stopped[key.account]
}

# With a slash after every component. Few paths need the pattern, which is slow.
normalised(path) := slashed if {
	slashed := concat("", [path, "/"])
	not contains(slashed, "//")
	not contains(slashed, "/./")
} else := regex.replace(concat("", [path, "/"]), `/(\.?/)+`, "/")

secret(path) if strings.any_suffix_match(path, [
	".pem/", ".key/", ".p12/", ".pfx/",
	"/id_rsa/", "/id_dsa/", "/id_ecdsa/", "/id_ed25519/",
	"/.netrc/", "/.npmrc/", "/.pypirc/", "/.pgpass/", "/.git-credentials/",
])

secret(path) if {
	contains(path, "/.")
	regex.match(`/\.env[^/]*/$|/\.(env|ssh|aws|gnupg|kube)/`, path)
}
