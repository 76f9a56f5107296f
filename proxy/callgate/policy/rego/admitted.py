"""Which builtins a policy may call, and how many arguments each takes."""


def _taking(one: str = "", two: str = "", three: str = "", four: str = "") -> dict[str, int]:
    return {name: arity for arity, names in enumerate([one, two, three, four], 1) for name in names.split()}


# The embedded engine answers as OPA does. The differential test has cases for each.
ADMITTED = _taking(
    one="""abs array.reverse base64.decode base64.encode base64.is_valid base64url.decode base64url.encode
        base64url.encode_no_pad ceil count crypto.md5 crypto.sha1 crypto.sha256 floor glob.quote_meta hex.decode
        hex.encode intersection is_array is_boolean is_null is_number is_object is_set is_string json.is_valid
        json.marshal json.unmarshal lower max min net.cidr_is_valid object.keys object.union_n product
        regex.is_valid round semver.is_valid sort strings.reverse sum time.clock time.date
        time.parse_duration_ns time.parse_rfc3339_ns time.weekday to_number trim_space type_name union
        units.parse units.parse_bytes upper urlquery.decode urlquery.decode_object urlquery.encode
        urlquery.encode_object walk""",
    two="""array.concat concat contains endswith format_int graph.reachable indexof indexof_n net.cidr_contains
        net.cidr_intersects numbers.range object.filter object.remove object.subset object.union regex.match
        regex.split semver.compare split sprintf startswith strings.any_prefix_match strings.any_suffix_match
        strings.count strings.replace_n time.diff time.parse_ns trim trim_left trim_prefix trim_right
        trim_suffix""",
    three="""array.slice glob.match numbers.range_step object.get regex.find_all_string_submatch_n regex.find_n
        regex.replace replace substring""",
    four="""time.add_date""",
)

# OPA's other builtins that depend on nothing but their arguments.
SERVER_ONLY = _taking(
    one="""array.flatten bits.negate crypto.parse_private_keys crypto.x509.parse_certificate_request
        crypto.x509.parse_certificates crypto.x509.parse_rsa_private_key graphql.parse_query
        graphql.parse_schema graphql.schema_is_valid io.jwt.decode json.verify_schema net.cidr_expand
        net.cidr_merge time.format uri.is_valid uri.parse uuid.parse yaml.is_valid yaml.marshal yaml.unmarshal""",
    two="""bits.and bits.lsh bits.or bits.rsh bits.xor crypto.hmac.equal crypto.hmac.md5 crypto.hmac.sha1
        crypto.hmac.sha256 crypto.hmac.sha512 crypto.x509.parse_keypair graph.reachable_paths graphql.is_valid
        graphql.parse graphql.parse_and_verify io.jwt.verify_eddsa io.jwt.verify_es256 io.jwt.verify_es384
        io.jwt.verify_es512 io.jwt.verify_hs256 io.jwt.verify_hs384 io.jwt.verify_hs512 io.jwt.verify_ps256
        io.jwt.verify_ps384 io.jwt.verify_ps512 io.jwt.verify_rs256 io.jwt.verify_rs384 io.jwt.verify_rs512
        json.filter json.marshal_with_options json.match_schema json.patch json.remove net.cidr_contains_matches
        regex.globs_match rego.parse_module strings.render_template""",
    three="""providers.aws.sign_req""",
    four="""regex.template_match""",
)

_IMPURE = {
    "reads the clock": """time.now_ns io.jwt.decode_verify crypto.x509.parse_and_verify_certificates
        crypto.x509.parse_and_verify_certificates_with_options""",
    "reaches the network": "http.send net.lookup_ip_addr json.match_schema json.verify_schema",
    "is random": "rand.intn uuid.rfc4122 io.jwt.encode_sign io.jwt.encode_sign_raw",
    "reads the environment": "opa.runtime",
}


def why_refused(name: str) -> tuple[str, str] | None:
    """A message and a suggestion for a builtin that OPA has."""
    if name in SERVER_ONLY:
        return f"The embedded engine does not admit `{name}`.", "Do without it, or name an `opa` server in the config."
    if name.startswith("rego.metadata."):
        return f"`{name}` is not admitted.", "Write the value in the rule."
    for reason, names in _IMPURE.items():
        if name in names.split():
            instead = "Use `time.parse_rfc3339_ns(input.now)`." if name == "time.now_ns" else "Use the input or a list."
            return f"`{name}` {reason}, so a decision could not be tested or replayed.", instead
    return None
