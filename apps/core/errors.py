"""How an action says no. Bad values raise Django's ValidationError."""

LOST_DATABASE = "The server cannot reach its database."


class Refusal(Exception):
    status = 400


class Forbidden(Refusal):
    status = 403


class Conflict(Refusal):
    status = 409
