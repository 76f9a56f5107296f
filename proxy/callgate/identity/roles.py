"""What an account may be."""

ADMINISTRATOR_ROLES = ("admin", "owner")
SIGN_IN_ROLES = (*ADMINISTRATOR_ROLES, "approver")
ROLES = (*SIGN_IN_ROLES, "member")
